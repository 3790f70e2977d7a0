"""torch's operations as ONNX nodes, for the tracer. One that is not here is broken up by torch into ones that are.

Each of `OPERATORS` is given the graph, the tensor that the operation made, and its arguments. It returns the name of
that tensor in the graph, or None if it is a constant after all.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.formats.graph import Graph

Parts = tuple[Tensor, Tensor]  # real and imaginary

FEW_WINDOWS, LONG_WINDOW = 8, 256  # which are quicker sliced than gathered

ARITHMETIC = {
    **{name: name.title() for name in "abs cos exp floor log neg pow relu round sigmoid sin".split()},
    **{name: name.title() for name in "sqrt tanh reciprocal gelu atan".split()},
    "maximum": "Max",
    "minimum": "Min",
    "clamp_min": "Max",
    "matmul": "MatMul",
    "bitwise_not": "Not",
    "bitwise_and": "And",
    "bitwise_or": "Or",
}
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
COMPARISONS = {"lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual", "eq": "Equal"}
REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "amax": "ReduceMax", "amin": "ReduceMin"}


def arithmetic(kind: str, graph: Graph, made: Tensor, *operands: Any) -> str:
    return graph.node(kind, *(graph.value(each, made.dtype) for each in operands))


def affine(kind: str, graph: Graph, made: Tensor, first: Any, second: Any) -> str:
    """Add, Sub, Mul or Div. Constants in a row are joined, and one that changes nothing is left out."""
    if kind in {"Add", "Mul"} and not graph.is_traced(first):
        first, second = second, first
    if graph.is_traced(second) or not made.is_floating_point():
        return arithmetic(kind, graph, made, first, second)
    values, constant = graph.value(first, made.dtype), torch.as_tensor(second, dtype=made.dtype)
    kind, constant = (
        ("Add", -constant) if kind == "Sub" else ("Mul", 1 / constant) if kind == "Div" else (kind, constant)
    )
    if first.shape == made.shape and (constant == (kind == "Mul")).all():
        return values
    if (kind, values) in graph.chains:
        values, earlier = graph.chains[kind, values]
        constant = earlier * constant if kind == "Mul" else earlier + constant
    graph.chains[kind, name := graph.node(kind, values, constant)] = values, constant
    return name


def regrouped(graph: Graph, made: Tensor, values: Tensor, make: Callable[[str], str]) -> str:
    """For an operation that only changes the shape. A row of them that ends where it began is left out."""
    name = graph.value(values, made.dtype)
    origin, shape = graph.origins.get(name, (name, values.shape))
    if made.shape in {shape, values.shape}:
        return origin if made.shape == shape else name
    graph.origins[name := make(origin)] = origin, shape
    return name


def remainder(graph: Graph, made: Tensor, *operands: Any) -> str:
    """ONNX's own takes floats only with C's sign."""
    values, divisor = (graph.value(each, made.dtype) for each in operands)
    if not made.is_floating_point():
        return graph.node("Mod", values, divisor)
    return graph.node(
        "Sub", values, graph.node("Mul", graph.node("Floor", graph.node("Div", values, divisor)), divisor)
    )


def comparison(kind: str, graph: Graph, made: Tensor, *operands: Any) -> str:
    return graph.node(kind, *(graph.value(each, torch.result_type(*operands)) for each in operands))


def reduction(kind: str, graph: Graph, made: Tensor, values: Tensor, axes: Any = None, keep: bool = False) -> str:
    return graph.node(kind, graph.value(values, made.dtype), *[axes] * bool(axes), keepdims=keep)


def reshaped(graph: Graph, made: Tensor, values: Tensor, *how: Any, **options: Any) -> str:
    return regrouped(
        graph, made, values, lambda origin: graph.node("Reshape", origin, graph.value(made.shape, torch.long))
    )


def unsqueezed(graph: Graph, made: Tensor, values: Tensor, axis: int) -> str:
    """No Reshape, which would fix the size of a free axis."""
    return regrouped(graph, made, values, lambda _: graph.node("Unsqueeze", values, [axis]))


def selected(graph: Graph, made: Tensor, values: Tensor, axis: int, index: int) -> str:
    if values.shape[axis] > 1:
        return graph.node("Gather", values, index, axis=axis)
    return regrouped(graph, made, values, lambda _: graph.node("Squeeze", values, [axis]))


def expanded(graph: Graph, made: Tensor, values: Tensor, *how: Any, **options: Any) -> str:
    """Only the axes that grow are named, so that the others may have any size."""
    before = [0] * (made.ndim - values.ndim) + list(values.shape)
    grown = [1 if old == new else new for old, new in zip(before, made.shape, strict=True)]
    return graph.value(values) if made.shape == values.shape else graph.node("Expand", values, grown)


def sliced(
    graph: Graph, made: Tensor, values: Tensor, axis: int = 0, start: Any = None, stop: Any = None, step: int = 1
) -> str:
    start, stop, _ = slice(start, stop).indices(values.shape[axis])
    is_whole = made.shape == values.shape
    return graph.value(values) if is_whole else graph.node("Slice", values, [start], [stop], [axis], [step])


def transposed(graph: Graph, made: Tensor, values: Tensor, first: int, second: int) -> str:
    order = list(range(values.ndim))
    order[first], order[second] = order[second], order[first]
    return graph.node("Transpose", values, perm=order)


def joined(graph: Graph, made: Tensor, parts: Sequence[Tensor], axis: int = 0) -> str:
    first, *others = (graph.value(each, made.dtype) for each in parts)
    return graph.node("Concat", first, *others, axis=axis) if others else first


def indexed(graph: Graph, made: Tensor, values: Tensor, indices: Sequence[Tensor | None]) -> str:
    ((axis, rows),) = ((axis, each) for axis, each in enumerate(indices) if each is not None)
    return graph.node("Gather", values, rows, axis=axis)


def unfolded(graph: Graph, made: Tensor, values: Tensor, axis: int, size: int, step: int) -> str:
    places = torch.arange(values.shape[axis]).unfold(0, size, step)
    if (
        len(places) <= FEW_WINDOWS and values.shape[axis] == values.numel() > LONG_WINDOW
    ):  # Gather copies value by value
        parts = [sliced(graph, made[..., 0, :], values, axis, start, start + size) for start in places[:, 0].tolist()]
        return graph.node("Reshape", graph.node("Concat", *parts, axis=axis) if parts[1:] else parts[0], made.shape)
    if len(places) == 1 and axis % values.ndim == values.ndim - 1:
        return graph.node("Reshape", sliced(graph, made[..., 0, :], values, axis, 0, size), made.shape)
    order = [each for each in range(made.ndim) if each != axis % values.ndim + 1] + [axis % values.ndim + 1]
    windows = graph.node("Gather", values, places, axis=axis)
    return windows if order == sorted(order) else graph.node("Transpose", windows, perm=order)


def padded(
    graph: Graph, made: Tensor, values: Tensor, sizes: list[int], mode: str = "constant", fill: float | None = None
) -> str:
    sides = [*sizes, *[0] * (2 * values.ndim - len(sizes))]  # torch's go from the last axis
    pads = [*reversed(sides[::2]), *reversed(sides[1::2])]  # ONNX Runtime mishandles `axes`
    filler = [graph.value(fill, made.dtype)] if fill else []
    return graph.node("Pad", values, pads, *filler, mode=PAD_MODES[mode]) if any(sizes) else graph.value(values)


def summed_along(graph: Graph, made: Tensor, values: Tensor, axis: int) -> str:
    name = graph.value(values, made.dtype)
    return name if values.shape[axis] == 1 else graph.node("CumSum", name, axis)


def clamped(graph: Graph, made: Tensor, values: Tensor, low: Any = None, high: Any = None) -> str:
    name = graph.value(values, made.dtype)
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        name = name if low is None else graph.node("Max", name, low)
        return name if high is None else graph.node("Min", name, high)
    return graph.node("Clip", name, *("" if each is None else graph.value(each, made.dtype) for each in (low, high)))


def linear(graph: Graph, made: Tensor, values: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
    transposed = graph.node("Transpose", weight) if graph.is_traced(weight) else weight.T
    product = graph.node("MatMul", values, transposed)
    graph.layers.add(product)
    return product if bias is None else graph.node("Add", product, bias)


def normalised(
    graph: Graph,
    made: Tensor,
    values: Tensor,
    shape: list[int],
    weight: Any = None,
    bias: Any = None,
    epsilon: float = 1e-5,
    *_: bool,
) -> str:
    scale = [torch.ones(shape) if weight is None else weight, *[bias] * (bias is not None)]
    return graph.node("LayerNormalization", values, *scale, axis=-len(shape), epsilon=epsilon)


def convolved(
    graph: Graph,
    made: Tensor,
    values: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> str:
    reach = dilation[0] * (weight.shape[-1] - 1) * (padding == "same")
    pads = [reach // 2, reach - reach // 2] if isinstance(padding, str) else [*padding, *padding]
    inputs = [values, weight, *[bias] * (bias is not None)]
    return graph.node("Conv", *inputs, strides=stride, pads=pads, dilations=dilation, group=groups)


def pooled(
    graph: Graph,
    made: Tensor,
    values: Tensor,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    rounds_up: bool = False,
    counts_padding: bool = True,
) -> str:
    how: dict[str, Any] = {"strides": stride or size, "pads": [*padding, *padding], "ceil_mode": rounds_up}
    return graph.node("AveragePool", values, kernel_shape=size, count_include_pad=counts_padding, **how)


def drawn(graph: Graph, made: Tensor, shape: Sequence[int], **how: Any) -> str:
    """The seed is a float that ONNX Runtime truncates. It is taken from torch's own draw, which a generator decides."""
    return graph.node("RandomNormal", shape=shape, seed=float(zlib.crc32(made.numpy().tobytes()) >> 8))


def chosen(graph: Graph, made: Tensor, flags: Tensor, *values: Any) -> str:
    name = graph.node("Where", flags, *(graph.value(each, made.dtype) for each in values))
    if not flags.ndim and all(getattr(each, "shape", None) == made.shape for each in values):
        graph.branches.add(name)
    return name


def flipped(graph: Graph, made: Tensor, values: Tensor, axes: list[int]) -> str:
    return graph.node("Slice", values, [-1] * len(axes), [-(2**62)] * len(axes), axes, [-1] * len(axes))


OPERATORS: dict[str, Callable[..., str | None]] = {
    **{name: partial(arithmetic, kind) for name, kind in ARITHMETIC.items()},
    **{name: partial(affine, name.title()) for name in ("add", "sub", "mul", "div")},
    **{name: partial(comparison, kind) for name, kind in COMPARISONS.items()},
    **{name: partial(reduction, kind) for name, kind in REDUCTIONS.items()},
    **dict.fromkeys("view reshape flatten unflatten view_as squeeze clone contiguous detach detach_".split(), reshaped),
    **dict.fromkeys("alias to _to_copy".split(), reshaped),
    **dict.fromkeys("zeros_like ones_like full_like new_zeros new_ones new_full".split(), lambda *given, **how: None),
    "logsumexp": partial(reduction, "ReduceLogSumExp"),
    "expand": expanded,
    "slice": sliced,
    "transpose": transposed,
    "index": indexed,
    "unfold": unfolded,
    "pad": padded,
    "cumsum": summed_along,
    "clamp": clamped,
    "linear": linear,
    "layer_norm": normalised,
    "conv1d": convolved,
    "avg_pool1d": pooled,
    "unsqueeze": unsqueezed,
    "select": selected,
    "index_select": lambda graph, made, values, axis, rows: graph.node("Gather", values, rows, axis=axis),
    "embedding": lambda graph, made, table, rows, *how: graph.node("Gather", table, rows),
    "gather": lambda graph, made, values, axis, rows: graph.node("GatherElements", values, rows, axis=axis),
    "flip": flipped,
    "cat": joined,
    "where": chosen,
    "remainder": remainder,
    "softmax": lambda graph, made, values, axis: graph.node("Softmax", values, axis=axis),
    "argmax": lambda graph, made, values, axis: graph.node("ArgMax", values, axis=axis, keepdims=0),
    "randn": drawn,
}


def _split(values: Tensor, sizes: int | list[int], axis: int = 0) -> list[Tensor]:
    total = values.shape[axis]
    sizes = sizes if isinstance(sizes, list) else [min(sizes, total - start) for start in range(0, total, sizes)]
    return [values.narrow(axis, sum(sizes[:index]), size) for index, size in enumerate(sizes)]


def _norm(values: Tensor, order: float = 2, axes: Any = None, keep: bool = False) -> Tensor:
    axes = axes or list(range(values.ndim))
    if math.isinf(order):
        return (values.abs().amax if order > 0 else values.abs().amin)(axes, keep)
    if order == 2:
        return values.square().sum(axes, keep).sqrt()
    return values.abs().pow(order).sum(axes, keep).pow(1 / order)


def _attention(queries: Tensor, keys: Tensor, values: Tensor, *, scale: float | None = None) -> Tensor:
    return (queries @ keys.mT * (scale or keys.shape[-1] ** -0.5)).softmax(-1) @ values


# Operations that are spelt in others.
REAL_FORMS: dict[str, Callable[..., Any]] = {
    "rsub": lambda values, other: torch.tensor(other) - values,
    "square": lambda values: values * values,
    "log2": lambda values: values.log() / math.log(2),
    "exp2": lambda values: (values * math.log(2)).exp(),
    "atan2": lambda rise, run: 2 * (rise / ((rise * rise + run * run).sqrt() + run + 1e-30)).atan(),
    "silu": lambda values: values * values.sigmoid(),
    "lerp": lambda start, end, share: start + (end - start) * share,
    "addcmul": lambda start, first, second: start + first * second,
    "linalg_vector_norm": _norm,
    "stack": lambda parts, axis=0: torch.cat([each.unsqueeze(axis) for each in parts], axis),
    "unbind": lambda values, axis=0: [values.select(axis, index) for index in range(values.shape[axis])],
    "numpy_T": lambda values: values.transpose(0, 1),
    "split": _split,
    "split_with_sizes": _split,
    "scaled_dot_product_attention": _attention,
}


def _dft(
    parts: Sequence[Tensor], size: int, sign: int, outputs: Callable[[Tensor], Tensor], count: int
) -> list[Tensor]:
    """A Fourier transform in two matrix products, which is three times as quick as ONNX Runtime's own.

    The `parts` [T, N] are real, or real and imaginary. It gives the first `count` of each part that `outputs` stacks.
    """

    def turns(first: int, second: int, period: int) -> Tensor:
        return (torch.arange(first).double().outer(torch.arange(second)) * (sign * math.tau * 1j / period)).exp()

    across = next(factor for factor in range(math.isqrt(size), size + 1) if size % factor == 0)
    down, rows = size // across, -(-parts[0].shape[-1] // across)
    grid = torch.cat([F.pad(each, (0, -each.shape[-1] % across)) for each in parts], -1).view(
        -1, len(parts) * rows, across
    )
    first = torch.cat([turns(down, rows, down) * unit for unit in (1, 1j)[: len(parts)]], 1)
    columns = (
        torch.stack([torch.stack([each, each], 1) for each in (first.real, first.imag)]).flatten(0, 2).float() @ grid
    )
    twiddles = torch.stack([torch.view_as_real(turns(down, across, size) * unit).mT.flatten(1) for unit in (1, 1j)])
    turned = (columns.view(-1, *twiddles.shape) * twiddles.float()).sum(1)
    second = outputs(torch.cat([turns(across, -(-count // down), across) * unit for unit in (1, 1j)])).float()
    made = (second.mT.flatten(0, 1) @ turned.mT).view(len(grid), len(second), -1)
    return [each[:, :count] for each in made.unbind(1)]


def _rfft(values: Tensor, size: int | None = None) -> Parts:
    size = size or values.shape[-1]
    real, imaginary = _dft([values], size, -1, lambda each: torch.stack([each.real, each.imag]), size // 2 + 1)
    return real, imaginary


def _irfft(spectrum: Parts, size: int) -> Tensor:
    twice = torch.tensor([1.0] + [2.0] * (size // 2 - 1) + [1.0]) / size
    return _dft([each * twice for each in spectrum], size, 1, lambda each: each.real[None], size)[0]


def _product(first: Any, second: Any) -> Parts:
    if not isinstance(second, tuple):
        return first[0] * second, first[1] * second
    (a, b), (c, d) = first, second
    return a * c - b * d, a * d + b * c


# These take and give complex tensors as their `Parts`.
COMPLEX_FORMS: dict[str, Callable[..., Any]] = {
    "complex": lambda real, imaginary: (real, imaginary),
    "real": lambda parts: parts[0],
    "imag": lambda parts: parts[1],
    "add": lambda first, second: (first[0] + second[0], first[1] + second[1]),
    "mul": _product,
    **dict.fromkeys(("alias", "detach"), lambda parts: parts),
    "index": lambda parts, rows: tuple(each[tuple(rows)] for each in parts),
    "slice": lambda parts, *how: tuple(torch.ops.aten.slice(each, *how) for each in parts),
    "where": lambda flags, first, second: tuple(torch.where(flags, *each) for each in zip(first, second, strict=True)),
    "zeros_like": lambda parts, **how: tuple(map(torch.zeros_like, parts)),
    "fft_rfft": _rfft,
    "fft_irfft": _irfft,
}

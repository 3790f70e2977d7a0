"""From a function of tensors of fixed shapes to ONNX graphs, by recording the operations of one call.

torch's exporter takes most of a minute over a stream's step, which is compiled whenever a stream starts. This takes
under a second. Whatever does not depend on an input is computed once, and stored as a constant.
"""

import copy
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from melisma.errors import MelismaError
from melisma.formats.operators import COMPLEX_FORMS, OPERATORS, REAL_FORMS

OPSET, IR_VERSION = 20, 9
QUANTISED_WEIGHTS = 30_000  # from which a layer gains by it
WEIGHT_LEVELS = 63  # either way from zero; with more, the sum of two products overflows on processors without VNNI
COMPOSITES = ("dropout", "scaled_dot_product_attention")  # which torch marks as random, and are not so in inference
TYPES = {
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float64: onnx.TensorProto.DOUBLE,
    torch.int64: onnx.TensorProto.INT64,
    torch.bool: onnx.TensorProto.BOOL,
}


class Trace(TorchDispatchMode):
    """A complex tensor is kept as two real ones, which ONNX Runtime is far quicker with than with a last axis of 2."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: set[str] = set()  # the products of linear layers
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._nodes: dict[str, onnx.NodeProto] = {}  # by their first output
        self._constants: dict[str, onnx.TensorProto] = {}
        self._made: dict[object, str] = {}  # so that nothing is stored or computed twice
        self._traced: dict[int, tuple[Tensor, Any]] = {}  # by id: the tensor itself, and its name or its two parts
        self._views: set[int] = set()
        self._current: dict[int, set[int]] = {}  # by each storage that was written to: the ids of those that know it

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def input(self, name: str, example: Tensor, free_axes: Collection[int] = ()) -> Tensor:
        shape = [f"{name}_{axis}" if axis in free_axes else size for axis, size in enumerate(example.shape)]
        self._inputs[name] = helper.make_tensor_value_info(name, TYPES[example.dtype], shape)
        self._traced[id(example := example.clone())] = example, name
        return example

    def record(self, function: Callable[[], Mapping[str, Tensor]]) -> Mapping[str, Tensor]:
        with torch.inference_mode(), self:  # which keeps `linear`, `matmul` and `layer_norm` whole
            return function()

    def is_traced(self, tensor: Tensor) -> bool:
        """Or else it is a constant."""
        return id(tensor) in self._traced

    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        self._check_current(tensors)
        if name != "randn" and not any(map(self.is_traced, tensors)):
            if torch.Tag.nondeterministic_seeded in func.tags and name not in COMPOSITES:
                raise _refusal(f"draws random numbers with {func}")
            return func(*args, **kwargs)
        try:
            return self._recorded(func, name, tensors, args, kwargs)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:  # a form that is not translated
            raise _refusal(f"uses {func} in a way that has no counterpart in the graph") from error

    def _recorded(self, func: Any, name: str, tensors: list[Tensor], args: Sequence[Any], kwargs: Any) -> Any:
        if name.endswith("_") and not name.endswith("__") and name != "detach_":
            return self._in_place(name, args, kwargs)
        if name == "unbind":
            with self:
                return REAL_FORMS[name](*args, **kwargs)
        if name in {"complex", "real", "imag", "fft_rfft", "fft_irfft"} or any(each.is_complex() for each in tensors):
            return self._on_parts(name, func(*args, **kwargs), args, kwargs)
        if name not in OPERATORS:
            with self:
                made = (REAL_FORMS.get(name) or func.decompose)(*args, **kwargs)
            if made is NotImplemented:
                raise _refusal(f"uses {func}")
            return made
        made = func(*args, **kwargs)
        if (value := OPERATORS[name](self, made, *args, **kwargs)) is not None:
            self._traced[id(made)] = made, value
            if tensors and made is not tensors[0] and _storage(made) == _storage(tensors[0]):
                self._views.add(id(made))
                self._current.get(_storage(made), set()).add(id(made))
        return made

    def _in_place(self, name: str, args: Sequence[Any], kwargs: Any) -> Tensor:
        """The tensor gets a new value in the graph. Others that share its memory do not, and may not be used again."""
        if id(target := args[0]) in self._views:
            raise _refusal("changes a part of a tensor in place")
        with self:
            changed = getattr(torch.ops.aten, name[:-1])(*args, **kwargs).to(target.dtype)
        value = self._traced[id(changed)][1] if self.is_traced(changed) else self.value(changed)
        self._traced[id(target)], self._current[_storage(target)] = (target.copy_(changed), value), {id(target)}
        return target

    def _check_current(self, tensors: Iterable[Tensor]) -> None:
        if self._current and any(id(each) not in self._current.get(_storage(each), [id(each)]) for each in tensors):
            raise _refusal("changes a tensor in place, and then uses another view of it")

    def _on_parts(self, name: str, made: Tensor, args: Sequence[Any], kwargs: Any) -> Tensor:
        parts = [self._parts(each) if isinstance(each, Tensor) and each.is_complex() else each for each in args]
        with self:
            found = COMPLEX_FORMS[name](*parts, **kwargs)
        if made.is_complex():
            self._traced[id(made)] = made, found
        return made if made.is_complex() else found

    def _parts(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        return self._traced[id(tensor)][1] if id(tensor) in self._traced else (tensor.real, tensor.imag)

    def value(self, given: Any, dtype: torch.dtype | None = None) -> str:
        """The name of a tensor, a number or a list of them, as that type."""
        if isinstance(given, str):
            return given
        if id(given) in self._traced:
            name = self._traced[id(given)][1]
            return name if dtype in {None, given.dtype} else self.node("Cast", name, to=TYPES[dtype or given.dtype])
        array = torch.as_tensor(given, dtype=dtype).detach().numpy()
        name = self._made.setdefault((array.dtype, array.shape, array.tobytes()), f"c{len(self._made)}")
        if name not in self._constants:
            self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def node(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """The name of its first output. The others have that name with ".1" and so on."""
        names = [self.value(each) for each in inputs]
        name = self._made.setdefault((kind, *names, repr(attributes)), f"v{len(self._made)}")
        if name not in self._nodes:
            self._nodes[name] = helper.make_node(
                kind, names, [name, *(f"{name}.{n}" for n in range(1, outputs))], **attributes
            )
        return name

    def quantise(self) -> None:
        """Turn the large linear layers into 8-bit integers. A step takes longer to read weights than to use them."""
        nodes, self._nodes = self._nodes, {}
        for name, node in nodes.items():
            stored = self._constants.get(node.input[1]) if name in self.layers else None
            if stored and math.prod(stored.dims) >= QUANTISED_WEIGHTS:
                node = helper.make_node("Mul", self._quantised_factors(node.input[0], stored), [name])
            self._nodes[name] = node

    def _quantised_factors(self, values: str, stored: onnx.TensorProto) -> tuple[str, str]:
        """The product in whole numbers, and its scale."""
        weight = torch.tensor(numpy_helper.to_array(stored))
        scales = weight.abs().amax(0) / WEIGHT_LEVELS + 1e-30
        levels = self.node("DynamicQuantizeLinear", values, outputs=3)
        product = self.node("MatMulInteger", levels, (weight / scales).round().to(torch.int8), f"{levels}.2")
        return self.node("Cast", product, to=onnx.TensorProto.FLOAT), self.node("Mul", f"{levels}.1", scales)

    def graphs(self, outputs: Mapping[str, Tensor], steady: Collection[str], prefix: str) -> tuple[bytes, bytes]:
        """Two models. The first has all that follows from the `steady` inputs alone, and feeds the second.

        What it hands over is numbered after the `prefix`.
        """
        self._check_current(outputs.values())
        ends = [helper.make_node("Identity", [self.value(each)], [name]) for name, each in outputs.items()]
        wanted, nodes = {node.input[0] for node in ends}, []
        for node in reversed(self._nodes.values()):
            if node.output[0] in wanted:
                wanted.update(node.input)
                nodes.append(node)
        settled, early, late = {"", *steady, *self._constants}, list[onnx.NodeProto](), list[onnx.NodeProto]()
        for node in map(copy.copy, [*reversed(nodes), *ends]):
            is_settled = bool(node.input) and settled.issuperset(node.input) and node.output[0] not in outputs
            (early if is_settled else late).append(node)
            settled.update(node.output if is_settled else ())
        handed = sorted({name for node in late for name in node.input} & (settled - {"", *self._constants}))
        names = {old: f"{prefix}{index}" for index, old in enumerate(handed)}
        early += [helper.make_node("Identity", [old], [new]) for old, new in names.items()]
        for node in late:
            node.input[:] = [names.get(name, name) for name in node.input]
        untyped = [*map(helper.make_empty_tensor_value_info, names.values())]
        first = onnx.shape_inference.infer_shapes(self._model(early, [self._inputs[name] for name in steady], untyped))
        inputs = [each for name, each in self._inputs.items() if name not in steady] + list(first.graph.output)
        described = [helper.make_tensor_value_info(k, TYPES[v.dtype], v.shape) for k, v in outputs.items()]
        return first.SerializeToString(), self._model(late, inputs, described).SerializeToString()

    def _model(self, nodes: list[onnx.NodeProto], inputs: list[Any], outputs: list[Any]) -> onnx.ModelProto:
        used = {name for node in nodes for name in node.input}
        constants = [each for name, each in self._constants.items() if name in used]
        graph = helper.make_graph(nodes, "melisma", inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() or id(tensor)  # empty ones have no address


def _refusal(cause: str) -> MelismaError:
    return MelismaError(f"This model cannot be compiled for a stream, since it {cause}. Convert files with it.")

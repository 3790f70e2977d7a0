"""From a function of tensors of fixed shapes to ONNX graphs, by recording the operations of one call.

torch's exporter takes most of a minute over a stream's step, which is compiled whenever a stream starts. This takes
under a second. Whatever does not depend on an input is computed once, and stored as a constant.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from melisma.errors import MelismaError
from melisma.formats.graph import Graph
from melisma.formats.operators import COMPLEX_FORMS, OPERATORS, REAL_FORMS

COMPOSITES = ("dropout", "scaled_dot_product_attention")  # which torch marks as random, and are not so in inference


class Trace(Graph, TorchDispatchMode):
    """A complex tensor is kept as two real ones, which ONNX Runtime is far quicker with than with a last axis of 2."""

    def __init__(self) -> None:
        Graph.__init__(self)
        TorchDispatchMode.__init__(self)
        self._views: set[int] = set()
        self._current: dict[int, set[int]] = {}  # by each storage that was written to: the ids of those that know it

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def record(self, function: Callable[[], Mapping[str, Tensor]]) -> Mapping[str, Tensor]:
        with torch.inference_mode(), self:  # which keeps `linear`, `matmul` and `layer_norm` whole
            outputs = function()
        self._check_current(outputs.values())
        return outputs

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


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() or id(tensor)  # empty ones have no address


def _refusal(cause: str) -> MelismaError:
    return MelismaError(f"This model cannot be compiled for a stream, since it {cause}. Convert files with it.")

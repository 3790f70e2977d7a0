"""An ONNX graph as the tracer builds it, node by node, and the models that are cut from it."""

import copy
import math
from collections.abc import Collection, Mapping
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from melisma.modules.quantised import round_weights

OPSET, IR_VERSION = 20, 9
QUANTISED_WEIGHTS = 8000  # from which a layer gains by it
WEIGHT_LEVELS = 63  # either way from zero; with more, the sum of two products overflows on processors without VNNI
TYPES = {
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float64: onnx.TensorProto.DOUBLE,
    torch.int64: onnx.TensorProto.INT64,
    torch.bool: onnx.TensorProto.BOOL,
}


class Graph:
    def __init__(self) -> None:
        self.layers: set[str] = set()  # the products of linear layers
        self.branches: set[str] = set()  # the choices between two whole tensors by one flag
        self.chains: dict[tuple[str, str], tuple[str, Tensor]] = {}  # by Add or Mul and its name: what, and by what
        self.origins: dict[str, tuple[str, torch.Size]] = {}  # of a tensor that is another in a new shape
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._nodes: dict[str, onnx.NodeProto] = {}  # by their first output
        self._constants: dict[str, onnx.TensorProto] = {}
        self._made: dict[object, str] = {}  # so that nothing is stored or computed twice
        self._traced: dict[int, tuple[Tensor, Any]] = {}  # by id: the tensor itself, and its name or its two parts

    def input(self, name: str, example: Tensor, free_axes: Collection[int] = ()) -> Tensor:
        shape = [f"{name}_{axis}" if axis in free_axes else size for axis, size in enumerate(example.shape)]
        self._inputs[name] = helper.make_tensor_value_info(name, TYPES[example.dtype], shape)
        self._traced[id(example := example.clone())] = example, name
        return example

    def is_traced(self, tensor: object) -> bool:
        """Or else it is a constant."""
        return id(tensor) in self._traced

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
        weight, scales = round_weights(torch.tensor(numpy_helper.to_array(stored)).T, WEIGHT_LEVELS)
        levels = self.node("DynamicQuantizeLinear", values, outputs=3)
        product = self.node("MatMulInteger", levels, weight.T.contiguous(), f"{levels}.2")
        return self.node("Cast", product, to=onnx.TensorProto.FLOAT), self.node("Mul", f"{levels}.1", scales)

    def graphs(
        self, outputs: Mapping[str, Tensor], steady: Collection[str], prefix: str, is_lazy: bool = False
    ) -> tuple[bytes, bytes]:
        """Two models. The first has all that follows from the `steady` inputs alone, and feeds the second.

        What it hands over is numbered after the `prefix`. If it `is_lazy`, the second skips the branches not taken.
        """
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
        second = self._model(late, inputs, described)
        if is_lazy:
            late = _with_branches(late, self.branches)
            second.graph.ClearField("node")
            second.graph.node.extend(late)
        return first.SerializeToString(), second.SerializeToString()

    def _model(self, nodes: list[onnx.NodeProto], inputs: list[Any], outputs: list[Any]) -> onnx.ModelProto:
        used = {name for node in nodes for name in node.input}
        constants = [each for name, each in self._constants.items() if name in used]
        graph = helper.make_graph(nodes, "melisma", inputs, outputs, constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _with_branches(nodes: list[onnx.NodeProto], choices: Collection[str]) -> list[onnx.NodeProto]:
    """The `choices` of one flag become an If, which holds all that only their first options need."""
    for flag in dict.fromkeys(node.input[0] for node in nodes if node.output[0] in choices):
        group = [node for node in nodes if node.output[0] in choices and node.input[0] == flag]
        inside = {node.input[1] for node in group}
        needed = {flag} | {node.input[2] for node in group}
        taken: list[onnx.NodeProto] = []
        kept: list[onnx.NodeProto] = []
        ends = {node.output[0] for node in group}
        for node in reversed(nodes):
            if node.output[0] == group[-1].output[0]:
                kept.append(branching := onnx.NodeProto())
            elif node.output[0] not in ends:
                is_inside = not inside.isdisjoint(node.output) and needed.isdisjoint(node.output)
                (taken if is_inside else kept).append(node)
                (inside if is_inside else needed).update(_read_by(node))
        options = {"then_branch": _branch(taken[::-1], group, 1), "else_branch": _branch([], group, 2)}
        branching.CopyFrom(helper.make_node("If", [flag], [node.output[0] for node in group], **options))
        nodes = kept[::-1]
    return nodes


def _branch(nodes: list[onnx.NodeProto], choices: list[onnx.NodeProto], option: int) -> onnx.GraphProto:
    ends = [helper.make_node("Identity", [node.input[option]], [f"{node.output[0]}/{option}"]) for node in choices]
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in ends]
    return helper.make_graph([*nodes, *ends], "branch", [], outputs)


def _read_by(node: onnx.NodeProto) -> set[str]:
    return {*node.input, *(name for each in node.attribute for inner in each.g.node for name in _read_by(inner))}

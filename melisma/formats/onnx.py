"""A folder that converts songs and streams with ONNX Runtime: the graphs, their settings and two examples."""

import contextlib
import io
import logging
import math
import re
import shutil
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from jinja2 import Template
from torch import Tensor, nn

from melisma.config import MelConfig
from melisma.formats.tracing import OPSET
from melisma.formats.voice import VoiceConfig
from melisma.io.console import log
from melisma.io.ownership import new_folder
from melisma.io.tensors import save_tensors
from melisma.io.text import write_json

FORMAT_VERSION = 1
KIND = "onnx"
PACKAGE = Path(__file__).parent.parent
TEMPLATE = Path(__file__).parent / "onnx_template"
RUNTIME = "melisma_runtime"  # the package into which the example's share of Melisma is copied, which needs no torch


def _product(first: Tensor, second: Any) -> Any:
    if not (first.is_complex() and isinstance(second, Tensor) and not second.is_complex()):
        return NotImplemented
    return torch.view_as_complex(torch.view_as_real(first) * second[..., None])


# Operations that torch's exporter lacks, for complex numbers or at all.
REWRITES: dict[Any, Any] = {
    torch.ops.aten.alias.default: torch.clone,
    torch.ops.aten.mul.Tensor: _product,
    torch.ops.aten.searchsorted.Tensor: lambda ordered, values: (values[..., None] > ordered).sum(-1),
}


@dataclass(frozen=True)
class Graph:
    network: nn.Module
    inputs: Mapping[str, Tensor]  # examples, by the names of its arguments
    output: str
    length: Any  # the `torch.export.Dim` of each input's first axis
    fixed: tuple[str, ...] = ()  # but for these inputs


@dataclass(frozen=True)
class LiveGraph:
    """A stream's compiled step."""

    graph: bytes
    singers: Sequence[Mapping[str, np.ndarray]]  # its inputs for each of the voice's singers
    excitation: str
    block: int  # samples
    late: int


def write_onnx(
    folder: Path, graphs: Mapping[str, Graph], live: LiveGraph, config: VoiceConfig, card: Path, overwrite: bool = False
) -> None:
    features = config.features
    settings: dict[str, Any] = {"mel": asdict(features.mel), "pitch": asdict(features.pitch), "level": features.level}
    settings["stream"] = {"block": live.block, "late": live.late}
    with new_folder(folder, KIND, overwrite) as scratch:
        log.info("Tracing the networks, which takes about a minute.")
        for name, graph in graphs.items():
            _export(graph, scratch / f"{name}.onnx")
        for file in filter(Path.is_file, [TEMPLATE / "requirements.txt", card]):
            shutil.copyfile(file, scratch / file.name)
        for example in ("convert.py", "stream.py"):
            _copy_with_imports(TEMPLATE / example, scratch / example, scratch / RUNTIME)
        _write_live(scratch, live, features.mel)
        singers = [asdict(singer) for singer in config.singers]
        write_json(scratch / "voice.json", {"format_version": FORMAT_VERSION, "singers": singers, **settings})


def _write_live(folder: Path, live: LiveGraph, mel: MelConfig) -> None:
    (folder / "step.onnx").write_bytes(live.graph)
    (folder / "singers").mkdir()
    for index, singer in enumerate(live.singers):
        save_tensors(folder / f"singers/{index}.safetensors", {k: torch.tensor(v) for k, v in singer.items()})
    ports = [port for port in onnx.load_from_string(live.graph).graph.input if port.name.startswith("state.")]
    sizes = [math.prod(axis.dim_value for axis in port.type.tensor_type.shape.dim) for port in ports]
    facts = {"rate": mel.sample_rate, "hop": mel.hop, "frames": live.block // mel.hop, "opset": OPSET}
    facts |= {"singer_inputs": len(live.singers[0]), "states": len(sizes), "state_values": sum(sizes)}
    page = Template((TEMPLATE / "STREAMING.md").read_text("utf-8"), keep_trailing_newline=True)
    (folder / "STREAMING.md").write_text(page.render(facts | vars(live)), "utf-8")


def _copy_with_imports(source: Path, copy: Path, runtime: Path) -> None:
    code = source.read_text("utf-8")
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(code.replace("from melisma.", f"from {RUNTIME}."), "utf-8")
    for name in re.findall(r"^from melisma\.([\w.]+) import", code, re.MULTILINE):
        path = Path(*name.split("."))
        path = path / "__init__.py" if (PACKAGE / path).is_dir() else path.with_suffix(".py")
        if not (runtime / path).exists():
            _copy_with_imports(PACKAGE / path, runtime / path, runtime)


def _export(graph: Graph, path: Path) -> None:
    from onnxscript.optimizer import fold_constants, remove_unused_nodes

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()), torch.no_grad():
        shapes = {name: None if name in graph.fixed else {0: graph.length} for name in graph.inputs}
        traced = torch.export.export(graph.network.eval(), (), dict(graph.inputs), dynamic_shapes=shapes)
        traced = traced.run_decompositions(REWRITES)
        # The full optimiser takes the small constants that guard against silence for zeros, and drops them.
        program = torch.onnx.export(traced, output_names=[graph.output], opset_version=OPSET, optimize=False)
    assert program is not None
    fold_constants(program.model)
    remove_unused_nodes(program.model)
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the machine that exported it
    program.save(path, external_data=False)

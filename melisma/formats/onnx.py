"""A folder that converts songs with ONNX Runtime: the graphs, their settings and an example."""

import contextlib
import io
import logging
import re
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from melisma.formats.voice import VoiceConfig
from melisma.io.console import log
from melisma.io.ownership import new_folder
from melisma.io.text import write_json

FORMAT_VERSION, OPSET = 1, 20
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


def write_onnx(
    folder: Path, graphs: Mapping[str, Graph], config: VoiceConfig, card: Path, overwrite: bool = False
) -> None:
    features = config.features
    settings = {"mel": asdict(features.mel), "pitch": asdict(features.pitch), "level": features.level}
    with new_folder(folder, KIND, overwrite) as scratch:
        log.info("Tracing the networks, which takes about a minute.")
        for name, graph in graphs.items():
            _export(graph, scratch / f"{name}.onnx")
        for file in filter(Path.is_file, [TEMPLATE / "requirements.txt", card]):
            shutil.copyfile(file, scratch / file.name)
        _copy_with_imports(TEMPLATE / "convert.py", scratch / "convert.py", scratch / RUNTIME)
        singers = [asdict(singer) for singer in config.singers]
        write_json(scratch / "voice.json", {"format_version": FORMAT_VERSION, "singers": singers, **settings})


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

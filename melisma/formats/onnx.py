"""A folder that converts songs and streams with ONNX Runtime: the graphs, their settings and two examples."""

import math
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from jinja2 import Template

from melisma.config import MelConfig
from melisma.formats.graph import OPSET
from melisma.formats.voice import VoiceConfig
from melisma.io.ownership import new_folder
from melisma.io.tensors import save_tensors
from melisma.io.text import write_json

FORMAT_VERSION = 1
KIND = "onnx"
PACKAGE = Path(__file__).parent.parent
TEMPLATE = Path(__file__).parent / "onnx_template"
RUNTIME = "melisma_runtime"  # the package into which the examples' share of Melisma is copied, which needs no torch


@dataclass(frozen=True)
class StepGraph:
    """A compiled step."""

    graph: bytes
    singers: Sequence[Mapping[str, np.ndarray]]  # its inputs for each of the voice's singers
    excitation: str
    block: int  # samples
    late: int


def write_onnx(
    folder: Path, live: StepGraph, songs: Sequence[StepGraph], config: VoiceConfig, card: Path, overwrite: bool = False
) -> None:
    """The steps for `songs` have long blocks, and one excitation each. The first is the default."""
    features = config.features
    settings = {
        "format_version": FORMAT_VERSION,
        "singers": [asdict(singer) for singer in config.singers],
        "mel": asdict(features.mel),
        "pitch": asdict(features.pitch),
        "level": features.level,
        "stream": {"block": live.block, "late": live.late},
        "song": {"block": songs[0].block, "late": songs[0].late, "excitations": [each.excitation for each in songs]},
    }
    with new_folder(folder, KIND, overwrite) as scratch:
        for file in filter(Path.is_file, [TEMPLATE / "requirements.txt", card]):
            shutil.copyfile(file, scratch / file.name)
        for example in ("convert.py", "stream.py"):
            _copy_with_imports(TEMPLATE / example, scratch / example, scratch / RUNTIME)
        _write_step(scratch, live)
        for step in songs:
            _write_step(scratch / "song" / step.excitation, step)
        (scratch / "STREAMING.md").write_text(_streaming_page(live, features.mel), "utf-8")
        write_json(scratch / "voice.json", settings)


def _write_step(folder: Path, step: StepGraph) -> None:
    (folder / "singers").mkdir(parents=True)
    (folder / "step.onnx").write_bytes(step.graph)
    for index, singer in enumerate(step.singers):
        save_tensors(folder / f"singers/{index}.safetensors", {k: torch.tensor(v) for k, v in singer.items()})


def _streaming_page(live: StepGraph, mel: MelConfig) -> str:
    ports = [port for port in onnx.load_from_string(live.graph).graph.input if port.name.startswith("state.")]
    sizes = [math.prod(axis.dim_value for axis in port.type.tensor_type.shape.dim) for port in ports]
    facts = {"rate": mel.sample_rate, "hop": mel.hop, "frames": live.block // mel.hop, "opset": OPSET}
    facts |= {"singer_inputs": len(live.singers[0]), "states": len(sizes), "state_values": sum(sizes)}
    page = Template((TEMPLATE / "STREAMING.md").read_text("utf-8"), keep_trailing_newline=True)
    return page.render(facts | vars(live))


def _copy_with_imports(source: Path, copy: Path, runtime: Path) -> None:
    code = source.read_text("utf-8")
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(code.replace("from melisma.", f"from {RUNTIME}."), "utf-8")
    for name in re.findall(r"^from melisma\.([\w.]+) import", code, re.MULTILINE):
        path = Path(*name.split("."))
        path = path / "__init__.py" if (PACKAGE / path).is_dir() else path.with_suffix(".py")
        if not (runtime / path).exists():
            _copy_with_imports(PACKAGE / path, runtime / path, runtime)

"""A voice's compiled steps, for programs that have only ONNX Runtime."""

from pathlib import Path
from typing import Any

from melisma.errors import MelismaError
from melisma.formats.onnx import StepGraph, write_onnx
from melisma.inference.request import Request
from melisma.inference.voice import Voice

SONG_TIMING = {"block_ms": 500, "lookahead_ms": 500}  # which is about as far as a file's networks look ahead


def export_onnx(voice: Voice, options: dict[str, Any], folder: Path, overwrite: bool) -> None:
    """The `options` are built into the graphs. They take the source's waveform if any singer has no memory."""
    if reason := voice.unusual_features():
        raise MelismaError(f"This voice cannot be exported, since {reason}. Train one with the default features.")
    voice.model.load_state_dict(voice.model.shareable_weights())

    def requests(**changes: Any) -> list[Request]:
        return [voice.request(**options | changes | {"singer": name}) for name in voice.singers]

    def graph(singers: list[Request], excitation: str) -> StepGraph:
        compiled = voice.compiler.compile(singers[0], excitation)
        inputs = [compiled.singer(request) for request in singers]
        return StepGraph(compiled.graph, inputs, excitation, compiled.timing.block, compiled.timing.late)

    steps = requests(block_ms=None, lookahead_ms=None)[0].sampling.steps  # a file's
    live, song = requests(steps=options.get("steps") or 0), requests(**SONG_TIMING, steps=steps)
    default = min(live, key=lambda request: request.has_memory).excitation(0)
    excitations = dict.fromkeys([default, "singer", "source"])
    songs = [graph(song, excitation) for excitation in excitations]
    write_onnx(folder, graph(live, default), songs, voice.config, voice.folder / "README.md", overwrite)

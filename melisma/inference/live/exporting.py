"""A voice's compiled steps, for programs that have only ONNX Runtime."""

from dataclasses import replace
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

    def graph(singers: list[Request], excitation: str) -> StepGraph:
        compiled = voice.compiler.compile(singers[0], excitation)
        inputs = [compiled.singer(request) for request in singers]
        return StepGraph(compiled.graph, inputs, excitation, compiled.timing.block, compiled.timing.late)

    asked = [voice.request(**options | {"singer": name}) for name in voice.singers]
    live = [replace(request, settings=request.settings.for_stream()) for request in asked]
    steps = asked[0].settings.steps
    song_steps = voice.config.sampling.steps if steps is None else steps
    song = [request.changed(SONG_TIMING | {"steps": song_steps}) for request in asked]
    default = min(live, key=lambda request: request.has_memory).excitation(0)
    excitations = dict.fromkeys([default, "singer", "source"])
    songs = [graph(song, excitation) for excitation in excitations]
    write_onnx(folder, graph(live, default), songs, voice.config, voice.folder / "README.md", overwrite)

"""Holding a compiled step against the torch code that it was traced from, before anyone sings through it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from melisma.dsp.timeline import StreamTimeline
from melisma.errors import MelismaError, first_line
from melisma.inference.live.runner import NEXT, STATE, open_graph
from melisma.inference.live.step import StreamStep

COMPARED_BLOCKS, CHANCE_BLOCKS = 4, 1  # in one of them, rounding may have tipped a decision
WARM_UP_SECONDS = 0.25  # that the graph sings alone first, so that its state is that of a note
NOTE_HZ, HARMONICS, SHIFT, BANDWIDTH_HZ = 196.0, 20, 3.0, 9000.0
TOLERANCE, ROUNDING = 0.01, 1e-4  # of each tensor's RMS; and what counts as nothing


class _WithoutNoise(TorchFunctionMode):
    """torch and ONNX Runtime draw other numbers, so for the comparison both draw zeros."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        made = func(*args, **kwargs or {})
        return made.zero_() if func is torch.randn else made


def check_graphs(step: StreamStep, controls: Mapping[str, Tensor], preparation: bytes, graph: bytes) -> None:
    """In each block torch starts from the graph's state, so that no rounding piles up."""
    try:
        prepare, session = open_graph(preparation), open_graph(_without_noise(graph))
    except Exception as error:  # ONNX Runtime's have no base of their own
        raise _mismatch(f"ONNX Runtime refuses its graph ({first_line(error)})") from None
    prepared = prepare.run(None, {name: each.numpy() for name, each in controls.items()})
    singer = {port.name: value for port, value in zip(prepare.get_outputs(), prepared, strict=True)}
    ports = (port for port in session.get_inputs() if port.name.startswith(STATE))
    state = {port.name.removeprefix(STATE): np.zeros(port.shape, np.float32) for port in ports}
    blocks, differing = _note(step), Counter[str]()
    shift, bandwidth = np.array([[SHIFT], [BANDWIDTH_HZ]], np.float32)
    for number, audio in enumerate(blocks):
        given = {"audio": audio, "shift": shift, "bandwidth": bandwidth}
        values = session.run(None, given | singer | {STATE + name: each for name, each in state.items()})
        made = {port.name: value for port, value in zip(session.get_outputs(), values, strict=True)}
        if number >= len(blocks) - COMPARED_BLOCKS:
            wanted = _by_torch(step, given, controls, state)
            differing.update(name for name, each in wanted.items() if not _agrees(made[name], each.numpy()))
        state = {name: made[NEXT + name] for name in state}
    if wrong := [name.removeprefix(NEXT) for name, count in differing.items() if count > CHANCE_BLOCKS]:
        raise _mismatch(f"its graph does not give what torch does, first in {wrong[0]}")


def _note(step: StreamStep) -> np.ndarray:
    """[blocks, samples] of a slightly breathy vowel."""
    mel, size = step.timing.mel, step.timing.block
    blocks = math.ceil((WARM_UP_SECONDS * mel.sample_rate + step.timing.late) / size) + COMPARED_BLOCKS
    phase = math.tau * NOTE_HZ * np.arange(blocks * size) / mel.sample_rate
    audio = sum(np.sin(k * phase) / k for k in range(1, HARMONICS + 1)) + np.random.default_rng(0).normal(
        0, 0.03, len(phase)
    )
    return (0.1 * audio).astype(np.float32).reshape(blocks, size)


def _by_torch(
    step: StreamStep, given: Mapping[str, np.ndarray], controls: Mapping[str, Tensor], before: Mapping[str, np.ndarray]
) -> dict[str, Tensor]:
    state = StreamTimeline({name: torch.tensor(each) for name, each in before.items()})
    with torch.inference_mode(), _WithoutNoise():
        outputs = step({**controls, **{name: torch.tensor(each) for name, each in given.items()}}, state)
    return {NEXT + name: each for name, each in state.after.items()} | outputs


def _agrees(made: np.ndarray, wanted: np.ndarray) -> bool:
    return made.shape == wanted.shape and _rms(made - wanted) <= TOLERANCE * _rms(wanted) + ROUNDING


def _rms(values: np.ndarray) -> float:
    return math.sqrt(np.square(values, dtype=float).mean())


def _without_noise(graph: bytes) -> bytes:
    if b"RandomNormal" not in graph:
        return graph
    model = onnx.load_from_string(graph)
    for node in model.graph.node:
        if node.op_type == "RandomNormal":
            node.attribute.append(onnx.helper.make_attribute("scale", 1e-30))
    return model.SerializeToString()


def _mismatch(cause: str) -> MelismaError:
    return MelismaError(f"This model cannot be compiled for a stream: {cause}. Convert files with it.")

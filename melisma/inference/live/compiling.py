"""A voice's step as ONNX graphs, which are compiled once for each timing and way of singing."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from melisma.config.conversion import LIVE_BLOCK_MS, LIVE_LOOKAHEAD_MS, Settings
from melisma.dsp.blocks import BlockReader, Blocks
from melisma.dsp.streaming import State
from melisma.features.extractor import FeatureExtractor
from melisma.features.listener import TaughtContent
from melisma.formats.tracing import Trace
from melisma.inference.chain import Block, Timing
from melisma.inference.live.runner import NEXT, STATE, Runner, open_graph
from melisma.inference.live.step import Step, controls_of
from melisma.inference.live.verifying import check_graphs
from melisma.inference.request import Request
from melisma.models.svc.model import SVCModel

WHISPER_MS_PER_WEIGHT = 5e-6  # of the default block, for a voice whose own Whisper runs in every step
KEPT_STEPS = 3
FREE_AXES = {"memory": (1, 2), "shares": (1,)}  # which count the singers of a blend, and their slots


def compile_step(step: Step, controls: Mapping[str, Tensor], exact: bool) -> tuple[bytes, bytes]:
    """Two ONNX models: one that prepares the `controls`, and the step. Unless `exact`, it rounds its networks."""
    audio, trace = torch.zeros(step.timing.frames * step.timing.mel.hop), Trace()
    examples = {"audio": audio, "shift": torch.zeros(1), "bandwidth": torch.ones(1), **controls}
    with torch.inference_mode():
        step(examples, first := State({}))
    inputs = {name: trace.input(name, each, FREE_AXES.get(name, ())) for name, each in examples.items()}
    state = State({name: trace.input(STATE + name, each) for name, each in first.after.items()})
    outputs = trace.record(lambda: step(inputs, state) | {NEXT + name: each for name, each in state.after.items()})
    graphs = trace.graphs(outputs, list(controls), "singer.")
    check_graphs(step, controls, *graphs)
    if exact:
        return graphs
    trace.quantise()
    return trace.graphs(outputs, list(controls), "singer.")


class CompiledStep:
    def __init__(self, step: Step, request: Request, exact: bool) -> None:
        preparation, self.graph = compile_step(step, controls_of(request), exact)
        self.timing, self._preparation = step.timing, open_graph(preparation)

    def singer(self, request: Request) -> dict[str, np.ndarray]:
        """The step's inputs that say who sings, and how."""
        values = self._preparation.run(None, {name: each.numpy() for name, each in controls_of(request).items()})
        return {port.name: value for port, value in zip(self._preparation.get_outputs(), values, strict=True)}

    def over(self, song: Block, audio: Iterable[np.ndarray], advance: Callable[[int], None]) -> Blocks:
        """What a stream would make of a song that has been analysed, in time with it. `advance` is told the frames."""
        runner, reader, mel, frames = Runner(self.graph), BlockReader(audio), self.timing.mel, self.timing.frames
        assert song.request is not None
        runner.sing_as(self.singer(song.request))
        runner.bandwidth[:] = song.bandwidth_hz

        def steps() -> Blocks:
            for start in range(0, len(song) + self.timing.late // mel.hop + 1, frames):
                middle = min(max(start + (frames - mel.fft_size // mel.hop) // 2, 0), len(song) - 1)
                runner.audio[:] = reader.read(start * mel.hop, (start + frames) * mel.hop)
                runner.shift[:] = 12 * math.log2(song.ratio[middle])
                runner()
                advance(frames)
                yield runner.output.copy()

        return BlockReader(steps()).until(self.timing.late + len(song) * mel.hop, self.timing.late)


class Compiler:
    """For one voice. A step runs on the CPU, wherever the voice is."""

    def __init__(self, extractor: FeatureExtractor, model: SVCModel, exact: bool) -> None:
        self._exact = exact
        self.config, self._whisper, self._model = extractor.config, extractor.encoders[0].network, model
        if extractor.device.type != "cpu":
            self._whisper, self._model = copy.deepcopy(self._whisper).cpu(), copy.deepcopy(model).cpu()
        self._steps: dict[object, CompiledStep] = {}

    def economical(self, settings: Settings) -> Settings:
        """Unless they are asked for: no diffusion steps, and no guidance where that runs the encoder twice."""
        guidance = settings.guidance if self._model.encoder.recall else settings.guidance or 0
        return replace(settings, steps=settings.steps or 0, guidance=guidance)

    def timing(self, settings: Settings) -> Timing:
        weights = sum(each.numel() for each in self._whisper.parameters()) * (not TaughtContent.serves(self.config))
        block_ms = settings.block_ms or max(LIVE_BLOCK_MS, WHISPER_MS_PER_WEIGHT * weights)
        return Timing.of_ms(self.config.mel, block_ms, settings.lookahead_ms or LIVE_LOOKAHEAD_MS)

    def step(self, request: Request, excitation: str) -> CompiledStep:
        timing, settings = self.timing(request.settings), request.settings
        if (key := (timing, excitation, bool(settings.formant), request.sampling, settings.seed)) not in self._steps:
            step = Step(self.config, self._whisper, self._model, request, excitation, timing)
            self._steps = dict([*self._steps.items(), (key, CompiledStep(step, request, self._exact))][-KEPT_STEPS:])
        return self._steps[key]

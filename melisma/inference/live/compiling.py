"""A voice's step as ONNX graphs, which are compiled once for each timing and way of singing."""

import copy
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from melisma.config.conversion import LIVE_BLOCK_MS, LIVE_LOOKAHEAD_MS, Settings
from melisma.dsp.blocks import BlockReader, Blocks
from melisma.dsp.timeline import StreamTimeline
from melisma.features.extractor import FeatureExtractor
from melisma.features.listener import TaughtContent
from melisma.formats.tracing import Trace
from melisma.inference.analysis import AnalysedSong
from melisma.inference.live.runner import NEXT, STATE, Runner, open_graph
from melisma.inference.live.step import StreamAnalyser, StreamStep, Timing, controls_of
from melisma.inference.live.verifying import check_graphs
from melisma.inference.renderer import Renderer
from melisma.inference.request import Request
from melisma.inference.takes import PartTake
from melisma.models.svc.generator import MelGenerator
from melisma.models.synthesisers import weightless_synthesisers

Network = TypeVar("Network", bound=nn.Module)

WHISPER_MS_PER_WEIGHT = 5e-6  # of the default block, for a voice whose own Whisper runs in every step
KEPT_STEPS = 3
FREE_AXES = {"memory": (1, 2), "shares": (1,)}  # which count the singers of a blend, and their slots


def compile_step(step: StreamStep, controls: Mapping[str, Tensor], exact: bool) -> tuple[bytes, bytes]:
    """Two ONNX models: one that prepares the `controls`, and the step. Unless `exact`, it rounds its networks."""
    audio, trace = torch.zeros(step.timing.block), Trace()
    examples = {"audio": audio, "shift": torch.zeros(1), "bandwidth": torch.ones(1), **controls}
    with torch.inference_mode():
        step(examples, first := StreamTimeline({}))
    inputs = {name: trace.input(name, each, FREE_AXES.get(name, ())) for name, each in examples.items()}
    state = StreamTimeline({name: trace.input(STATE + name, each) for name, each in first.after.items()})
    outputs = trace.record(lambda: step(inputs, state) | {NEXT + name: each for name, each in state.after.items()})
    check_graphs(step, controls, *trace.graphs(outputs, list(controls), "singer."))
    if not exact:
        trace.quantise()
    return trace.graphs(outputs, list(controls), "singer.", is_lazy=True)


class CompiledStep:
    def __init__(self, step: StreamStep, request: Request, exact: bool) -> None:
        preparation, self.graph = compile_step(step, controls_of(request), exact)
        self.timing, self._preparation = step.timing, open_graph(preparation)

    def singer(self, request: Request) -> dict[str, np.ndarray]:
        """The step's inputs that say who sings, and how."""
        values = self._preparation.run(None, {name: each.numpy() for name, each in controls_of(request).items()})
        return {port.name: value for port, value in zip(self._preparation.get_outputs(), values, strict=True)}


class Compiler:
    """For one voice's features. A step runs on the CPU, wherever the voice is, and with no neural vocoder."""

    def __init__(self, extractor: FeatureExtractor, exact: bool) -> None:
        self.config, self._exact = extractor.config, exact
        self._whisper = _on_cpu(extractor.encoders[0].network)
        self.synthesisers = weightless_synthesisers(self.config.mel)
        self._compiled: dict[object, CompiledStep] = {}

    def timing(self, settings: Settings) -> Timing:
        weights = sum(each.numel() for each in self._whisper.parameters()) * (not TaughtContent.serves(self.config))
        block_ms = settings.block_ms or max(LIVE_BLOCK_MS, WHISPER_MS_PER_WEIGHT * weights)
        return Timing.of_ms(self.config.mel, block_ms, settings.lookahead_ms or LIVE_LOOKAHEAD_MS)

    def step(self, request: Request, excitation: str) -> StreamStep:
        analyser = StreamAnalyser(self.config, self._whisper, self.timing(request.settings), request.settings.seed)
        generator = MelGenerator(_on_cpu(request.model), request.sampling)
        diction = request.diction and _on_cpu(request.diction)
        renderer = Renderer(self.config, generator, self.synthesisers[excitation], diction)
        return StreamStep(analyser, renderer, request.target.shaping)

    def compile(self, request: Request, excitation: str) -> CompiledStep:
        settings = request.settings
        key = (
            request.model,
            request.sampling,
            request.target.shaping.diction,
            request.has_own_breath,
            excitation,
            self.timing(settings),
            bool(settings.formant),
            settings.seed,
        )
        if key not in self._compiled:
            compiled = CompiledStep(self.step(request, excitation), request, self._exact)
            self._compiled = dict([*self._compiled.items(), (key, compiled)][-KEPT_STEPS:])
        return self._compiled[key]

    def stream_take(
        self, song: AnalysedSong, take: PartTake, span: range, audio: Blocks, advance: Callable[[int], None]
    ) -> Blocks:
        """What a stream would make of a stretch of an analysed song, in time with it."""
        compiled, reader, mel = self.compile(take.request, take.excitation), BlockReader(audio), self.config.mel
        runner, timing = Runner(compiled.graph), compiled.timing
        runner.sing_as(compiled.singer(take.request))
        runner.bandwidth[:] = song.profile.bandwidth_hz
        shifts = 12 * (take.curves.pitch / take.curves.source.pitch)[span.start : span.stop].log2()

        def steps() -> Blocks:
            for start in range(0, len(span) + timing.late // mel.hop + 1, timing.frames):
                middle = start + (timing.frames - mel.fft_size // mel.hop) // 2
                runner.audio[:] = reader.read(start * mel.hop, start * mel.hop + timing.block)
                runner.shift[:] = float(shifts[min(max(middle, 0), len(span) - 1)])
                runner()
                advance(timing.frames)
                yield runner.output.copy()

        return BlockReader(steps()).until(timing.late + len(span) * mel.hop, timing.late)


def _on_cpu(network: Network) -> Network:
    return network if next(network.parameters()).is_cpu else copy.deepcopy(network).cpu()

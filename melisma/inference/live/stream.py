"""`Stream`: a voice that sings along, block by block."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from melisma.audio.limits import MAX_CHANNELS
from melisma.config.conversion import Settings
from melisma.dsp.downmix import RunningDownmix
from melisma.dsp.resampler import Resampler
from melisma.errors import MelismaError
from melisma.inference.live.compiling import CompiledStep, Compiler
from melisma.inference.live.runner import Runner
from melisma.inference.live.steering import RunningBandwidth, RunningOctave, RunningTuner
from melisma.inference.request import Request

LOUDEST = 100.0  # times full scale; a sample beyond it is garbage
CHANGEABLE = ("singer", "reference", "shift", "tune", "formant", "sharpen", "excitation", "gate")


class Cue(NamedTuple):
    """All that a change of settings brings. It is made ready outside `process`, which then only takes it up."""

    request: Request
    runner: Runner
    singer: dict[str, np.ndarray]


class Stream:
    """Made by `Voice.stream`. Its output is the same however its input is cut into blocks."""

    def __init__(
        self,
        compiler: Compiler,
        resolve: Callable[[Settings, Request | None], Request],
        request: Request,
        sample_rate: int,
    ) -> None:
        self._compiler, self._resolve, self._timing = compiler, resolve, compiler.timing(request.settings)
        self._runners: dict[object, tuple[CompiledStep, Runner]] = {}  # by what is built into the step
        mel, scale = self._timing.mel, sample_rate / self._timing.mel.sample_rate
        self._octave, self._tuner = RunningOctave(mel.frame_rate), RunningTuner(mel.frame_rate)
        self._bandwidth, self._downmix = RunningBandwidth(mel, sample_rate), RunningDownmix()
        self._cue = self._next_cue = self._cue_for(request)
        self._cue.runner.sing_as(self._cue.singer)
        self._to_mel, self._from_mel = Resampler(sample_rate, mel.sample_rate), Resampler(mel.sample_rate, sample_rate)
        self._size, self._steps, self._taken = self._timing.block, 0, 0
        self.sample_rate = sample_rate
        self.block_size = self._size * scale  # samples that are converted at a time
        wait = math.ceil(self.block_size + self._from_mel.held * scale) + self._to_mel.held
        self.latency = wait + round(self._timing.late * scale)  # samples
        self.bad_samples = 0  # NaN or infinite, and taken as silence
        self._input, self._resampled = np.zeros((0, 1), np.float32), np.zeros(0, np.float32)
        self._output = np.zeros(wait, np.float32)

    @property
    def shift(self) -> float:
        """In semitones, as it is now. With "auto" it is 0 until the first note."""
        settings = self._cue.request.settings
        return settings.offset + self._octave.semitones * settings.is_shift_automatic

    def set(self, **changes: Any) -> None:
        """Go over to another `singer`, `reference`, `shift`, `tune`, `formant`, `sharpen`, `excitation` or `gate`.

        It may be called from another thread than `process`. If it refuses, nothing has changed.
        """
        if fixed := sorted(set(changes) - set(CHANGEABLE)):
            raise MelismaError(f"A stream cannot change its {fixed[0]}, only its {', '.join(CHANGEABLE)}.")
        request, nobody = self._next_cue.request, dict.fromkeys(["singer", "reference"])
        keeps_singer = nobody.keys().isdisjoint(changes)
        settings = Settings.of(vars(request.settings) | ({} if keeps_singer else nobody) | changes)
        self._next_cue = self._cue_for(self._resolve(settings, request if keeps_singer else None))

    def process(self, block: np.ndarray) -> np.ndarray:
        """Any number of samples, mono or [samples, channels], to as many mono float32, `latency` samples late."""
        block, made = self._as_samples(block), [self._output]
        if self._input.shape[1] != block.shape[1]:
            self._input = self._downmix(self._input)[:, None].repeat(block.shape[1], 1)
        waiting = np.concatenate([self._input, block])
        # The resampler is fed at the same samples whatever the blocks, so that even its rounding is the same.
        while (due := math.ceil((self._steps + 1) * self.block_size) + self._to_mel.held - self._taken) <= len(waiting):
            audio = np.concatenate([self._resampled, self._to_mel(self._downmix(waiting[:due]))])
            made.append(self._from_mel(self._step(audio[: self._size])).clip(-1, 1))  # resampling overshoots
            waiting, self._resampled = waiting[due:], audio[self._size :]
            self._steps, self._taken = self._steps + 1, self._taken + due
        output = np.concatenate(made)
        self._input, self._output = waiting.copy(), output[len(block) :].copy()
        return output[: len(block)]

    def _step(self, audio: np.ndarray) -> np.ndarray:
        """A change needs no fade of its own, since the windows of the frames before and after it overlap."""
        if (cue := self._next_cue) is not self._cue:
            cue.runner.take_over(self._cue.runner)
            cue.runner.sing_as(cue.singer)
            self._cue = cue
        request, runner, _ = cue
        runner.audio[:], runner.bandwidth[:] = audio, self._bandwidth.hz
        runner.shift[:] = self.shift + self._tuner.semitones
        runner()
        self._octave.add(runner.pitch)
        self._tuner.add(runner.pitch, request.tuning)
        self._bandwidth.add(audio, bool(runner.pitch[-1]))
        if request.settings.is_shift_automatic:
            self._octave.shift_for(request.singer)
        return runner.output.copy()

    def _cue_for(self, request: Request) -> Cue:
        if request.settings.manner or request.settings.vibrato != 1:
            name = "manner" if request.settings.manner else "vibrato"
            raise MelismaError(f"A stream cannot change the {name}, which needs whole notes. Convert a file for that.")
        if request.curve or (request.tuning and not request.tuning.key):
            raise MelismaError("A stream cannot follow a pitch file or find a key. Name the key, as in A-minor.")
        excitation = request.excitation(request.settings.offset)
        if (key := (excitation, bool(request.settings.formant))) not in self._runners:
            step = self._compiler.compile(request, excitation)
            self._runners[key] = step, Runner(step.graph)
        step, runner = self._runners[key]
        return Cue(request, runner, step.singer(request))

    def _as_samples(self, block: np.ndarray) -> np.ndarray:
        """As float32 [samples, channels]."""
        block = np.asarray(block)
        if block.ndim not in {1, 2} or 0 in block.shape[1:] or (block.dtype.kind != "f" and block.dtype != np.int16):
            raise MelismaError(
                f"A block is {block.dtype} of shape {block.shape}. Give floats or int16, mono or [samples, channels]."
            )
        if block.ndim == 2 and block.shape[1] > MAX_CHANNELS:
            raise MelismaError(f"A block has the shape {block.shape}. Give it as [samples, channels].")
        block = block / 2**15 if block.dtype == np.int16 else block
        is_sound = np.abs(block) <= LOUDEST
        self.bad_samples += int(block.size - is_sound.sum())
        block = np.where(is_sound, block, 0).astype(np.float32)
        return block if block.ndim == 2 else block[:, None]

"""`Stream`: a voice that sings along, block by block."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from melisma.config.conversion import Settings
from melisma.dsp.resampler import Resampler
from melisma.errors import MelismaError
from melisma.features.extractor import FeatureExtractor
from melisma.inference.chain import Chain
from melisma.inference.live.listener import Listener
from melisma.inference.request import Request

LOUDEST = 100.0  # times full scale; a sample beyond it is garbage
CHANGEABLE = ("singer", "reference", "shift", "tune", "formant", "sharpen", "excitation", "gate")


class Stream:
    """Made by `Voice.stream`. Its output is the same however its input is cut into blocks."""

    def __init__(
        self,
        chain: Chain,
        extractor: FeatureExtractor,
        resolve: Callable[[Settings], Request],
        request: Request,
        sample_rate: int,
    ) -> None:
        mel, frames, lookahead = chain.timing.mel, chain.timing.frames, chain.timing.lookahead
        self._chain, self._listener = chain, Listener(extractor.config, extractor.pitch, sample_rate, chain.timing)
        self._resolve, self._request = resolve, _streamable(request)
        self._listener.semitones = request.settings.offset
        self._to_mel, self._from_mel = Resampler(sample_rate, mel.sample_rate), Resampler(mel.sample_rate, sample_rate)
        self._size, self._steps, self._taken = frames * mel.hop, 0, 0
        scale = sample_rate / mel.sample_rate
        self.sample_rate = sample_rate
        self.block_size = self._size * scale  # samples that are converted at a time
        wait = math.ceil(self.block_size + self._from_mel.held * scale) + self._to_mel.held
        self.latency = wait + round(lookahead * mel.hop * scale)  # samples
        self.bad_samples = 0  # NaN or infinite, and taken as silence
        self._input = self._resampled = np.zeros(0, np.float32)
        self._output = np.zeros(wait, np.float32)

    @property
    def shift(self) -> float:
        """In semitones, as it is now. With "auto" it is 0 until the first note."""
        return self._listener.semitones

    def set(self, **changes: Any) -> None:
        """Glide to another `singer`, `reference`, `shift`, `tune`, `formant`, `sharpen`, `excitation` or `gate`.

        It may be called from another thread than `process`. If it refuses, nothing has changed.
        """
        if fixed := sorted(set(changes) - set(CHANGEABLE)):
            raise MelismaError(f"A stream cannot change its {fixed[0]}, only its {', '.join(CHANGEABLE)}.")
        self._request = _streamable(self._resolve(Settings.of(vars(self._request.settings) | changes)))

    @torch.inference_mode()
    def process(self, block: np.ndarray) -> np.ndarray:
        """Any number of samples, mono or [samples, channels], to as many mono float32, `latency` samples late."""
        block = self._mono(block)
        waiting, made = np.concatenate([self._input, block]), [self._output]
        # The resampler is fed at the same samples whatever the blocks, so that even its rounding is the same.
        while (due := math.ceil((self._steps + 1) * self.block_size) + self._to_mel.held - self._taken) <= len(waiting):
            audio, waiting = np.concatenate([self._resampled, self._to_mel(waiting[:due])]), waiting[due:]
            made.append(self._from_mel(self._chain(self._listener(audio[: self._size], self._request))))
            self._resampled, self._steps, self._taken = audio[self._size :], self._steps + 1, self._taken + due
        output = np.concatenate(made)
        self._input, self._output = waiting.copy(), output[len(block) :].copy()
        return output[: len(block)]

    def _mono(self, block: np.ndarray) -> np.ndarray:
        block = np.asarray(block)
        if block.ndim not in {1, 2} or 0 in block.shape[1:] or (block.dtype.kind != "f" and block.dtype != np.int16):
            raise MelismaError(
                f"A block is {block.dtype} of shape {block.shape}. Give floats or int16, mono or [samples, channels]."
            )
        block = block / 2**15 if block.dtype == np.int16 else block
        is_sound = np.abs(block) <= LOUDEST
        self.bad_samples += int(block.size - is_sound.sum())
        block = np.where(is_sound, block, 0).astype(np.float32)
        return block.mean(1) if block.ndim == 2 else block


def _streamable(request: Request) -> Request:
    if request.curve or (request.tuning and not request.tuning.key):
        raise MelismaError("A stream cannot follow a pitch file or find a key. Name the key, as in A-minor.")
    return request

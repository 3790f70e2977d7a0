"""Resampling a live stream. soxr, which files go through, would hold back tens of milliseconds."""

import math

import av
import numpy as np

HALF_FILTER = 17  # libswresample's reach, in samples at the lower rate


class Resampler:
    """Mono float32, without delay: the output is in time with the input, but `held` input samples short of it."""

    def __init__(self, source_rate: int, rate: int) -> None:
        self.source_rate = source_rate
        self.held = math.ceil((HALF_FILTER + 1) * max(source_rate / rate, 1)) if source_rate != rate else 0
        self._library = av.AudioResampler("flt", "mono", rate)

    def __call__(self, audio: np.ndarray) -> np.ndarray:
        if not self.held or not len(audio):
            return audio
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio[None], np.float32), "flt", "mono")
        frame.sample_rate = self.source_rate
        return np.concatenate([audio[:0], *(made.to_ndarray()[0] for made in self._library.resample(frame))])

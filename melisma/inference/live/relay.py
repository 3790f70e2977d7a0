"""Between audio callbacks and a stream. The model runs in a thread of its own, so a callback never waits for it."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from melisma.dsp.resampler import Resampler

MAX_BACKLOG_SECONDS = 0.25  # of input that waits for the model; more is thrown away
DRIFT_SECONDS = 0.03  # by which the delay may grow, when the two devices' clocks differ, before it is cut back
LOAD_SECONDS = 2.0  # the memory of the load


class Processor(Protocol):
    sample_rate: int

    def process(self, block: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Status:
    level_db: float  # the input's peak since the last status, in dBFS
    load: float  # compute time over audio time
    dropouts: int


class Relay:
    """`capture` and `play` are the callbacks, and `work` is called in a loop by the model's thread.

    What is played lies `buffer_seconds` behind what is captured. A block that is not ready by then is never played, so
    a late one makes a gap and does not add to the delay. The threads share only deques and plain numbers.
    """

    def __init__(
        self, stream: Processor, output_rate: int, buffer_seconds: float, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self.stream, self.rate, self.output_rate, self.clock = stream, stream.sample_rate, output_rate, clock
        self._resampler, self._scale = Resampler(self.rate, output_rate), output_rate / self.rate
        self.buffer_seconds = buffer_seconds + self._resampler.held / self.rate
        # Each block comes with the place of its first sample, at its own rate.
        self._captured: deque[tuple[int, np.ndarray]] = deque()
        self._converted: deque[tuple[int, np.ndarray]] = deque()
        self._heard = self._taken = self._made = 0
        self._playing: int | None = None  # the next sample's place, unless in a gap
        self._peak = self._busy = self._audio = 0.0
        self.dropouts = 0

    def capture(self, block: np.ndarray) -> None:
        """Mono samples, which the caller may overwrite afterwards."""
        self._captured.append((self._heard, block.copy()))
        self._heard += len(block)
        self._peak = max(self._peak, float(np.abs(block).max(initial=0)))

    def work(self) -> bool:
        """Convert the oldest block that waits, and return whether there was one."""
        if self._heard - self._taken > MAX_BACKLOG_SECONDS * self.rate + self.buffer_seconds * self.rate:
            while len(self._captured) > 1:
                self._captured.popleft()
        if not self._captured:
            return False
        (start, block), began = self._captured.popleft(), self.clock()
        audio = self._resampler(self.stream.process(block))
        self._made += round((start - self._taken) * self._scale)
        self._converted.append((self._made, audio))
        self._made, self._taken = self._made + len(audio), start + len(block)
        kept = 1 - min(len(block) / self.rate / LOAD_SECONDS, 1)
        self._busy, self._audio = kept * self._busy + self.clock() - began, kept * self._audio + len(block) / self.rate
        return True

    def play(self, samples: int) -> np.ndarray:
        """Mono, with silence where nothing is ready."""
        due = round(self._heard * self._scale - self.buffer_seconds * self.output_rate) - samples
        was_playing, place = self._playing is not None, due if self._playing is None else self._playing
        if due - place > DRIFT_SECONDS * self.output_rate + samples:
            place, self.dropouts = due, self.dropouts + 1
        output, filled = np.zeros(samples, np.float32), 0
        while self._converted and filled < samples:
            start, audio = self._converted[0]
            if start > place + filled:
                break
            part = audio[place + filled - start :][: samples - filled]
            output[filled : filled + len(part)] = part
            filled += len(part)
            if place + filled >= start + len(audio):
                self._converted.popleft()
        if not was_playing and len(self._captured) > 1:  # the model is still catching up, and would stutter
            output, filled = 0 * output, 0
        self._playing = place + samples if filled == samples else None
        self.dropouts += was_playing and filled < samples
        return output.clip(-1, 1)

    def status(self) -> Status:
        peak, self._peak = self._peak, 0.0
        return Status(20 * float(np.log10(peak + 1e-6)), self._busy / (self._audio + 1e-9), self.dropouts)

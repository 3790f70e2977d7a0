"""Between audio callbacks and a stream. The model runs in a thread of its own, so a callback never waits for it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from melisma.dsp.resampler import Resampler

RING_SECONDS = 4.0
DRIFT_SECONDS = 0.03  # by which the delay may grow with no rest in which to mend it, before it is cut back
LOAD_SECONDS, DELAY_SECONDS = 2.0, 0.25  # the memories of the load, and of the delay as the callbacks see it
# The buffer is what the latest block of late has needed, with some to spare. That need is slowly forgotten.
HEADROOM, SPARE_SECONDS, HALF_LIFE_SECONDS = 1.25, 0.003, 30.0
MOST_BUFFER_SECONDS, LEAST_MOVE_SECONDS = 0.1, 0.002
REST_SHARE, LOUD_SECONDS = 0.03, 10.0  # of the loudest output of about so long, below which a cut is not heard


class Processor(Protocol):
    sample_rate: int
    block_size: float

    def process(self, block: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Status:
    level_db: float  # the input's peak since the last status, in dBFS
    load: float  # compute time over audio time
    dropouts: int
    buffer_seconds: float  # from a sample's capture to its playing, beside the stream's own latency


class Ring:
    """The newest samples of a signal, by their place in it. One thread may write while another reads."""

    def __init__(self, size: int) -> None:
        self._samples, self.end = np.zeros(size, np.float32), 0

    def write(self, samples: np.ndarray) -> None:
        start = self.end % len(self._samples)
        fits = min(len(samples), len(self._samples) - start)
        self._samples[start : start + fits] = samples[:fits]
        self._samples[: len(samples) - fits] = samples[fits:]
        self.end += len(samples)

    def read(self, place: int, into: np.ndarray) -> None:
        start = place % len(self._samples)
        fits = min(len(into), len(self._samples) - start)
        into[:fits] = self._samples[start : start + fits]
        into[fits:] = self._samples[: len(into) - fits]


class Relay:
    """`capture` and `play` are the callbacks, and `work` is called in a loop by the model's thread.

    What is played lies a buffer behind what is captured. A block that is not ready by then is never played, so a late
    one makes a gap and does not pile up. The callbacks only copy to and from two rings: they make no array, and take no
    lock. Unless `buffer_seconds` fixes it, the buffer grows after a block that was late or nearly so, and shrinks
    again. Both happen in a gap or a rest.
    """

    def __init__(
        self,
        stream: Processor,
        output_rate: int,
        buffer_seconds: float | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self.stream, self.rate, self.output_rate, self.clock = stream, stream.sample_rate, output_rate, clock
        self._resampler, self._scale = Resampler(self.rate, output_rate), output_rate / self.rate
        self._captured, self._converted = (Ring(round(RING_SECONDS * rate)) for rate in (self.rate, output_rate))
        self._fixed = None if buffer_seconds is None else buffer_seconds + self._resampler.held / self.rate
        self._need = stream.block_size / self.rate / 2  # seconds
        self._delay, self._taken = self.buffer_seconds, 0
        self._playing: int | None = None  # the next sample's place, unless in a gap
        self._sounded = self._resumed = 0  # the places after the last loud output, and after the last that was skipped
        self._peak = self._loudest = self._busy = self._audio = 0.0
        self.dropouts = 0

    @property
    def buffer_seconds(self) -> float:
        """What it aims at."""
        return min(HEADROOM * self._need + SPARE_SECONDS, MOST_BUFFER_SECONDS) if self._fixed is None else self._fixed

    def capture(self, block: np.ndarray) -> None:
        """Mono samples, which the caller may overwrite afterwards."""
        self._captured.write(block)

    def work(self) -> bool:
        """Convert up to a step of what waits, and return whether there was any."""
        heard, size = self._captured.end, round(self.stream.block_size)
        if heard - self._taken > self.buffer_seconds * self.rate + 2 * size:  # it is too late to be played
            self._resumed = self._converted.end + round((heard - self._taken) * self._scale)
            self._converted.end, self._taken = self._resumed, heard
        if heard == self._taken:
            return False
        block, began = np.empty(min(heard - self._taken, size), np.float32), self.clock()
        self._captured.read(self._taken, block)
        audio, seconds = self._resampler(self.stream.process(block)).clip(-1, 1), len(block) / self.rate
        peak = float(np.abs(audio).max(initial=0))
        self._loudest = max(peak, self._loudest * (1 - seconds / LOUD_SECONDS))
        if peak > REST_SHARE * self._loudest:
            self._sounded = self._converted.end + len(audio)
        self._converted.write(audio)
        self._taken, self._peak = self._taken + len(block), max(self._peak, float(np.abs(block).max()))
        kept = 1 - seconds / LOAD_SECONDS
        self._busy, self._audio = kept * self._busy + self.clock() - began, kept * self._audio + seconds
        return True

    def play(self, output: np.ndarray) -> None:
        """Fill mono `output`, with silence where nothing is ready."""
        rate, size, ready = self.output_rate, len(output), self._converted.end
        newest, was_playing = self._captured.end * self._scale - size, self._playing is not None
        if self._playing is None:
            place, self._delay = round(newest - self.buffer_seconds * rate), self.buffer_seconds
        else:
            self._delay += ((newest - self._playing) / rate - self._delay) * size / rate / DELAY_SECONDS
            self._learn(self._delay - (ready - self._playing - size) / rate, size / rate)
            place = self._moved(self._playing, ready - size)
        margin = 0 if was_playing else self._delay * rate / 4  # a model that is still catching up would stutter
        if self._resumed <= place <= ready - size - margin:
            self._converted.read(place, output)
            self._playing = place + size
        else:
            output[:], self._playing = 0, None
            self.dropouts += was_playing
            self._need = min(self._need + was_playing * self._need / 2, MOST_BUFFER_SECONDS)

    def status(self) -> Status:
        peak, self._peak = self._peak, 0.0
        return Status(20 * float(np.log10(peak + 1e-6)), self._busy / (self._audio + 1e-9), self.dropouts, self._delay)

    def _learn(self, needed: float, seconds: float) -> None:
        """It forgets more slowly as dropouts add up, or a stall that keeps coming back would cost one each time."""
        half_life = HALF_LIFE_SECONDS * max(self.dropouts - 1, 1)
        self._need = max(needed, self._need * 0.5 ** (seconds / half_life))

    def _moved(self, place: int, last: int) -> int:
        """Where to go on, which is no later than the `last` place that is ready."""
        excess = self._delay - self.buffer_seconds
        wanted = place + round(excess * self.output_rate)
        is_unheard = abs(excess) > LEAST_MOVE_SECONDS and min(place, wanted) >= self._sounded
        if wanted > last or not (is_unheard or excess > DRIFT_SECONDS + self.buffer_seconds * (self._fixed is None)):
            return place
        self._delay, self.dropouts = self.buffer_seconds, self.dropouts + (not is_unheard)
        return wanted

"""A singer's name, range, manner, clarity and amount of audio."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from melisma.config import within
from melisma.dsp.scales import note_name

BandLevels = tuple[float, float, float, float]
TYPICAL_CLARITY_DB = (10.0, 7.0, 4.0, 3.0)


@dataclass(frozen=True)
class Manner:
    """How a singer treats a note, as far as a clip can tell. The defaults are a typical singer's."""

    vibrato_hz: float = within(5.6, 1, 20)
    vibrato_cents: float = within(25.0, 0, 1200)  # either way, in long notes
    scoop_cents: float = within(-40.0, -1200, 1200)  # from its note, at which the voice sets in
    drift_cents: float = within(12.0, 0, 1200)  # the RMS of what is slower than a vibrato
    jitter_cents: float = within(4.0, 0, 1200)  # and of what is quicker


@dataclass(frozen=True)
class Singer:
    """What a voice knows about one of its singers. The range is the 2nd to the 98th percentile of sung frames."""

    name: str
    low_hz: float = within(100.0, 1, 20_000)
    median_hz: float = within(200.0, 1, 20_000)
    high_hz: float = within(400.0, 1, 20_000)
    bandwidth_hz: float = within(22_050.0, 1000, 400_000)
    minutes: float = within(0.0, 0)
    manner: Manner = field(default=Manner(), compare=False)
    clarity_db: BandLevels = field(default=TYPICAL_CLARITY_DB, compare=False)  # in the bands of dsp/clarity.py


def mean_manner(singers: Sequence[Singer], weights: Sequence[float]) -> Manner:
    return Manner(*np.average([astuple(singer.manner) for singer in singers], 0, weights).round(2).tolist())


def mean_clarity(each: Sequence[Sequence[float]], weights: Sequence[float]) -> BandLevels:
    return tuple(np.average(each, 0, weights).round(1).tolist())


def note_range(singer: Singer) -> str:
    return f"{note_name(singer.low_hz)} to {note_name(singer.high_hz)}"

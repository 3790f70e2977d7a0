"""A singer's name, range and amount of audio."""

from dataclasses import dataclass

from melisma.config import within
from melisma.dsp.scales import note_name


@dataclass(frozen=True)
class Singer:
    """What a voice knows about one of its singers. The range is the 2nd to the 98th percentile of sung frames."""

    name: str
    low_hz: float = within(100.0, 1, 20_000)
    median_hz: float = within(200.0, 1, 20_000)
    high_hz: float = within(400.0, 1, 20_000)
    bandwidth_hz: float = within(22_050.0, 1000, 400_000)
    minutes: float = within(0.0, 0)


def note_range(singer: Singer) -> str:
    return f"{note_name(singer.low_hz)} to {note_name(singer.high_hz)}"

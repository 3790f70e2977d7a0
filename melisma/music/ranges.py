"""How a song lies in a singer's range, and the octave that brings it there."""

import math

import numpy as np

from melisma.audio.melody import Melody
from melisma.data.singers import Singer, note_range
from melisma.dsp.scales import to_midi
from melisma.errors import MelismaError

EDGE_PERCENTILES = (10, 90)  # of the song's notes
FAR_SEMITONES, PART_SEMITONES = 5, 3  # outside the range, from which a song and a harmony get a warning
REFUSED_SEMITONES = 12  # for most of a harmony
MAX_AUTO_OCTAVES = 3
AT_HOME_SHARE = 0.95  # a song with this much of it in the singer's range is not moved
FRY_HZ = 60.0  # below it the tracker's notes are mostly fry
MIN_MELODY_FRAMES = 12  # fewer are the tracker's slips


def octave_shift(melody: Melody, singer: Singer) -> float:
    """The whole octaves, in semitones, that bring a song into a singer's range. With no melody to go by, none."""
    sung = melody.pitch[melody.voiced & (melody.pitch > FRY_HZ)]
    if len(sung) < min(MIN_MELODY_FRAMES, len(melody) / 2):
        return 0.0
    if ((sung >= singer.low_hz) & (sung <= singer.high_hz)).float().mean() >= AT_HOME_SHARE:
        return 0.0
    octaves = round(math.log2(singer.median_hz / float(sung.median())))
    return 12.0 * max(-MAX_AUTO_OCTAVES, min(octaves, MAX_AUTO_OCTAVES))


def range_warning(sung: Melody, singer: Singer, knows_only_speech: bool) -> str | None:
    """What follows the song's name in a sentence, if there is anything to say."""
    if not (outside := _outside(sung, singer, EDGE_PERCENTILES)):
        return None
    semitones, side = outside
    where = f"goes {semitones} semitones {side}" if semitones > 0 else "stays within"
    place = f"{where} the range of {singer.name}, {note_range(singer)}"
    if knows_only_speech:
        return f"{place}, and that voice was learnt from speech alone. Recordings of singing would give a closer one"
    return (
        f"{place}. Try another shift, or train on {'higher' if side == 'above' else 'lower'} singing"
        if semitones >= FAR_SEMITONES
        else None
    )


def part_warning(name: str, sung: Melody, singer: Singer, lead: Melody | None) -> str | None:
    """It refuses a harmony that is out of all reach, unless the same singer's `lead` was put far out too."""
    semitones, side = _outside(sung, singer, EDGE_PERCENTILES) or (0, "")
    if semitones < PART_SEMITONES:
        return None
    warning = (
        f"The harmony {name} goes {semitones} semitones {side} the range of {singer.name}, {note_range(singer)}. "
        f"Put it {'lower' if side == 'above' else 'higher'}, or give it to another singer."
    )
    own, leads = ((each and _outside(each, singer, (50, 50))) or (0, "") for each in (sung, lead))
    if own[0] >= REFUSED_SEMITONES and leads[0] < FAR_SEMITONES:
        raise MelismaError(warning)
    return warning


def _outside(sung: Melody, singer: Singer, percentiles: tuple[int, int]) -> tuple[int, str] | None:
    """By how many semitones those of its notes lie outside the range, and on which side. None if it has too few."""
    notes = sung.pitch[sung.voiced & (sung.pitch > FRY_HZ / 2)].numpy()
    if len(notes) < MIN_MELODY_FRAMES:
        return None
    low, high = np.percentile(to_midi(notes), percentiles) - to_midi(np.array([singer.low_hz, singer.high_hz]))
    return max((round(high), "above"), (round(-low), "below"))

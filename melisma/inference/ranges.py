"""Telling how far a song lies from what its singer was heard to sing."""

import numpy as np

from melisma.audio.melody import Melody
from melisma.audio.notes import to_midi
from melisma.data.singers import Singer, note_range
from melisma.inference.controls import FRY_HZ, MIN_MELODY_FRAMES

EDGE_PERCENTILES = (10, 90)  # of the song's notes
FAR_SEMITONES = 5


def range_warning(sung: Melody, singer: Singer, knows_only_speech: bool) -> str | None:
    """What follows the song's name in a sentence, if there is anything to say."""
    notes = sung.pitch[sung.voiced & (sung.pitch > FRY_HZ / 2)].numpy()
    if len(notes) < MIN_MELODY_FRAMES:
        return None
    low, high = np.percentile(to_midi(notes), EDGE_PERCENTILES) - to_midi(np.array([singer.low_hz, singer.high_hz]))
    semitones, side = max((round(high), "above"), (round(-low), "below"))
    where = f"goes {semitones} semitones {side}" if semitones > 0 else "stays within"
    place = f"{where} the range of {singer.name}, {note_range(singer)}"
    if knows_only_speech:
        return f"{place}, and that voice was learnt from speech alone. Recordings of singing would give a closer one"
    return (
        f"{place}. Try another shift, or train on {'higher' if side == 'above' else 'lower'} singing"
        if semitones >= FAR_SEMITONES
        else None
    )

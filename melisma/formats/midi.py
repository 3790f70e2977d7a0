"""One line of notes from a MIDI or karaoke file, and one to a file."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from melisma.config.conversion import MIDI_NAME
from melisma.errors import MelismaError, first_line
from melisma.io.atomic import atomic

MAX_BYTES = 2**21
TICKS_PER_BEAT, DEFAULT_TEMPO, VELOCITY = 960, 500_000, 90  # the tempo is microseconds to a beat, or 120 a minute
DRUM_CHANNEL = 9
SUNG_NUMBERS = range(16, 112)  # 20 Hz to 5 kHz
LEGATO_SECONDS = 0.2  # a player lets go of one key up to this long after pressing the next
TOGETHER_SECONDS = 0.035  # within which a chord's keys go down
MOST_CHORDS = 0.3  # of the time of several channels that play one line between them
# The names of a track that is meant, the surest first.
MELODY, HARMONY = ("melod", r"^\W*((lead|main)\W*)?(vo[cx]|voice|sing)|^\W*lead\W*$"), ("harmon(?!ica)", "backing|bgv")
MOST_LISTED = 20


class MidiNote(NamedTuple):
    start: float  # seconds
    stop: float
    number: int | None  # None for a chord


@dataclass(frozen=True)
class MidiLine:
    name: str
    notes: list[MidiNote]  # in order, one at a time

    @property
    def end(self) -> float:
        return self.notes[-1].stop


@dataclass(frozen=True)
class Track:
    """What one channel plays in one track."""

    index: int
    name: str
    notes: list[MidiNote]


def split_track(named: str | Path) -> tuple[Path, str | None]:
    """FILE#TRACK to its two parts."""
    found = re.fullmatch(f"({MIDI_NAME})#(.+)", str(named), re.I | re.S)
    return (Path(found[1]), found[2]) if found and not Path(named).is_file() else (Path(named), None)


def is_midi(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"MThd"


def read_line(named: str | Path, usual_names: Sequence[str] = MELODY) -> MidiLine:
    """The file's only line, the track that is named after a `#`, or the one that has one of the `usual_names`."""
    path, chosen = split_track(named)
    if not path.is_file():
        raise MelismaError(f"There is no MIDI file {path}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise MelismaError(f"{path} is over {MAX_BYTES >> 20} MB, which is too large for a melody.")
    try:
        tracks = _tracks(path)
    except Exception as error:  # mido raises whatever a damaged byte leads to
        raise MelismaError(f"Cannot read the MIDI file {path} ({first_line(error)}). Export it again.") from None
    notes = _one_at_a_time(_choose(tracks, chosen, usual_names, path))
    if not any(note.number for note in notes):
        raise MelismaError(f"{named} never plays one note alone. Export only the melody's track.")
    return MidiLine(str(named), notes)


def write_line(path: Path, notes: Sequence[MidiNote]) -> None:
    import mido

    track, now = mido.MidiTrack([mido.MetaMessage("track_name", name="Melody"), mido.MetaMessage("set_tempo")]), 0
    for note in notes:
        for kind, seconds in (("note_on", note.start), ("note_off", note.stop)):
            tick = round(seconds * 1e6 / DEFAULT_TEMPO * TICKS_PER_BEAT)
            track.append(mido.Message(kind, note=note.number, velocity=VELOCITY, time=tick - now))
            now = tick
    with atomic(path) as scratch:
        mido.MidiFile(ticks_per_beat=TICKS_PER_BEAT, tracks=[track]).save(scratch)


def _tracks(path: Path) -> list[Track]:
    import mido

    file, tracks = mido.MidiFile(path, clip=True), []
    seconds_at = _clock(file)
    for index, track in enumerate(file.tracks):
        held, channels = defaultdict[tuple[int, int], list[float]](list), defaultdict[int, list[MidiNote]](list)
        times = seconds_at(np.cumsum([message.time for message in track])).tolist()
        for now, message in zip(times, track, strict=True):
            if message.type in {"note_on", "note_off"} and message.channel != DRUM_CHANNEL:
                starts = held[message.channel, message.note]
                if message.type == "note_on" and message.velocity:
                    starts.append(now)
                elif starts:
                    channels[message.channel].append(MidiNote(starts.pop(0), now, message.note))
        for (channel, number), starts in held.items():  # never let go
            channels[channel] += [MidiNote(start, times[-1], number) for start in starts]
        name = " ".join(track.name.encode("latin-1").decode(errors="replace").replace("\0", "").split())
        tracks += [Track(index, name, notes) for _, notes in sorted(channels.items()) if notes]
    return tracks


def _clock(file: Any) -> Callable[[np.ndarray], np.ndarray]:
    """From ticks to seconds."""
    if (division := file.ticks_per_beat) < 0:  # SMPTE frames a second, and ticks to a frame
        frames = -(division >> 8)
        return lambda ticks: ticks / ((30 / 1.001 if frames == 29 else frames) * (division & 0xFF))
    tempos = {0: DEFAULT_TEMPO}
    for track in file.tracks:
        ticks = itertools.accumulate(message.time for message in track)
        tempos |= {tick: each.tempo for tick, each in zip(ticks, track, strict=True) if each.type == "set_tempo"}
    changes = np.array([*sorted(tempos), 2**40])
    seconds = np.cumsum([0, *(np.diff(changes) * [tempos[tick] / division / 1e6 for tick in changes[:-1].tolist()])])
    return lambda ticks: np.interp(ticks, changes, seconds)


def _choose(tracks: list[Track], chosen: str | None, usual_names: Sequence[str], path: Path) -> list[MidiNote]:
    if not tracks:
        raise MelismaError(f"{path} has no notes but for drums. Export the melody's track.")
    if chosen:
        numbered = [track for number, track in enumerate(tracks, 1) if str(number) == chosen]
        groups = [numbered, [track for track in tracks if track.name.casefold() == chosen.strip().casefold()]]
    else:
        groups = [tracks, *([each for each in tracks if re.search(name, each.name, re.I)] for name in usual_names)]
    for group in groups:
        notes = [note for track in group for note in track.notes]
        if len(group) == 1 or (len({track.index for track in group}) == 1 and _chord_share(notes) < MOST_CHORDS):
            return notes
    listed = (
        f"{n} {each.name or 'unnamed'} ({len(each.notes)} notes)" for n, each in enumerate(tracks[:MOST_LISTED], 1)
    )
    raise MelismaError(
        f"{path} has {f'no single track {chosen}' if chosen else 'several tracks'}. "
        f"Its tracks are: {', '.join(listed)}{', and more' * (len(tracks) > MOST_LISTED)}.\n"
        f"Choose one by its number or name, as in {path.name}#1."
    )


def _chord_share(notes: Sequence[MidiNote]) -> float:
    lengths = np.array([(note.stop - note.start, note.number is None) for note in _one_at_a_time(notes)]).reshape(-1, 2)
    return float(lengths[:, 0] @ lengths[:, 1] / (lengths[:, 0].sum() + 1e-9))


def _one_at_a_time(notes: Sequence[MidiNote]) -> list[MidiNote]:
    """A key that is let go soon after the next is pressed ends there. Those that stay down together are a chord."""
    notes = sorted(note for note in notes if note.stop > note.start and note.number in SUNG_NUMBERS)
    starts, events = np.array([note.start for note in notes] + [np.inf]), []
    for index, note in enumerate(notes):
        later = np.searchsorted(starts, note.start + TOGETHER_SECONDS)
        is_legato = later < len(notes) and note.stop - starts[later] < LEGATO_SECONDS
        events += [(note.start, True, index), (min(note.stop, starts[later]) if is_legato else note.stop, False, index)]
    line, held = list[MidiNote](), defaultdict[int | None, int](int)
    for (now, is_on, index), (then, *_) in itertools.pairwise(sorted(events)):
        held[notes[index].number] += 1 if is_on else -1
        if then > now and (numbers := [number for number, count in held.items() if count]):
            is_chord = len(numbers) > 1
            goes_on = is_chord and line and line[-1].number is None and line[-1].stop == now
            line.append(MidiNote(line.pop().start if goes_on else now, float(then), None if is_chord else numbers[0]))
    return line

"""One line of notes from a MIDI or karaoke file, and one to a file."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from melisma.config.conversion import MIDI_NAME
from melisma.errors import MelismaError
from melisma.formats.midi_events import HEADER, TrackEvents, read_events
from melisma.io.atomic import atomic

MAX_BYTES = 2**21
TICKS_PER_BEAT, DEFAULT_TEMPO, VELOCITY = 960, 500_000, 90  # the tempo is microseconds to a beat, or 120 a minute
DRUM_CHANNEL = 9
SUNG_NUMBERS = range(16, 112)  # 20 Hz to 5 kHz
LEGATO_SECONDS = 0.2  # a player lets go of one key up to this long after pressing the next
TOGETHER_SECONDS = 0.035  # within which a chord's keys go down
MOST_CHORDS = 0.3  # of the time of several channels that play one line between them
# Patterns for the words of a track's name, the surest first.
VOICE, TUNE = r"\b(vocals?|vocalist|vox|voc|voice|singer|sing|singing)\b", r"\bmelod(y|ie|ia|ía|i)\b"
OTHER_PART = r"\b(counter\w*|harmon(y|ies)|back(ing|up|ground)?|bg|bgvs?|bvs?|choir|doubles?|o+hs?|a+hs?|synth)\b"
LEAD_NAMES = (
    rf"\b(lead|main)\b.*{VOICE}|{VOICE} (lead|main)\b",
    rf"^((main|lead|vocal) )?{TUNE}$",
    VOICE,
    TUNE,
    "^lead$",
)
MELODY = tuple(rf"^(?!.*{OTHER_PART}).*?({name})" for name in LEAD_NAMES)
HARMONY = (r"\bharmon(y|ies|ie|ia)\b", r"\b(backing|bgvs?)\b")
MOST_LISTED, MAX_NAME = 20, 200

Clock = Callable[[np.ndarray], np.ndarray]  # from ticks to seconds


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
        start = file.read(32)
    return start.startswith(HEADER) or (start.startswith(b"RIFF") and HEADER in start)


def read_line(named: str | Path, usual_names: Sequence[str] = MELODY) -> MidiLine:
    """The file's only line, the track that is named after a `#`, or the one that has one of the `usual_names`."""
    path, chosen = split_track(named)
    if not path.is_file():
        raise MelismaError(f"There is no MIDI file {path}. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise MelismaError(f"{path} is over {MAX_BYTES >> 20} MB, which is too large for a melody.")
    try:
        tracks = _tracks(path)
    except ValueError as error:
        raise MelismaError(f"Cannot read the MIDI file {path} ({error}). Export it again.") from None
    return line_of(str(named), _choose(tracks, chosen, usual_names, path))


def line_of(name: str, played: Sequence[MidiNote]) -> MidiLine:
    notes = _one_at_a_time(played)
    if not any(note.number for note in notes):
        raise MelismaError(f"{name} never plays one note alone. Export only the melody's track.")
    return MidiLine(name, notes)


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
    file, tracks = read_events(path.read_bytes()), []
    clocks: dict[int, Clock] = {}  # by the tempos, which most tracks share
    for index, track in enumerate(file.tracks):
        if id(track.tempos) not in clocks:
            clocks[id(track.tempos)] = _clock(file.division, track.tempos)
        channels = _notes_by_channel(track, clocks[id(track.tempos)])
        tracks += [Track(index, track.name[:MAX_NAME], notes) for _, notes in sorted(channels.items()) if notes]
    return tracks


def _notes_by_channel(track: TrackEvents, clock: Clock) -> dict[int, list[MidiNote]]:
    held, channels = defaultdict[tuple[int, int], list[float]](list), defaultdict[int, list[MidiNote]](list)
    *times, end = clock(np.array([*(key.tick for key in track.keys), track.end])).tolist()
    for now, key in zip(times, track.keys, strict=True):
        starts = held[key.channel, key.number]
        if key.is_pressed:
            starts.append(now)
        elif starts:
            channels[key.channel].append(MidiNote(starts.pop(0), now, key.number))
    for (channel, number), starts in held.items():  # never let go
        channels[channel] += [MidiNote(start, end, number) for start in starts]
    channels.pop(DRUM_CHANNEL, None)
    return channels


def _clock(division: int, tempos: Mapping[int, int]) -> Clock:
    if division < 0:  # SMPTE frames a second, and ticks to a frame
        frames = -(division >> 8)
        return lambda ticks: ticks / ((30 / 1.001 if frames == 29 else frames) * (division & 0xFF))
    tempos = {0: DEFAULT_TEMPO, **tempos}
    changes = np.array([*sorted(tempos), max(tempos) + 2**40])
    seconds = np.cumsum([0, *(np.diff(changes) * [tempos[tick] / division / 1e6 for tick in changes[:-1].tolist()])])
    return lambda ticks: np.interp(ticks, changes, seconds)


def _words(name: str) -> str:
    """From LeadVocal_01 to "lead vocal"."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _choose(tracks: list[Track], chosen: str | None, usual_names: Sequence[str], path: Path) -> list[MidiNote]:
    if not tracks:
        raise MelismaError(f"{path} has no notes but for drums. Export the melody's track.")
    if chosen:
        numbered = [track for number, track in enumerate(tracks, 1) if str(number) == chosen]
        groups = [numbered, [track for track in tracks if track.name.casefold() == chosen.strip().casefold()]]
    else:
        groups = [tracks, *([each for each in tracks if re.search(name, _words(each.name))] for name in usual_names)]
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

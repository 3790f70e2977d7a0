"""The notes, tempos and track names of a standard MIDI file.

All else is stepped over, as a sequencer does. mido refuses chunks and key signatures that it does not know, and drops
the wait before such an event.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

HEADER, TRACK = b"MThd", b"MTrk"
NOTE_OFF, NOTE_ON, PROGRAM, PRESSURE, SYSTEM = 0x80, 0x90, 0xC0, 0xD0, 0xF0  # the upper half of a status byte
SYSEX, ESCAPE, META = 0xF0, 0xF7, 0xFF
TRACK_NAME, END_OF_TRACK, TEMPO = 0x03, 0x2F, 0x51  # kinds of meta event
SYSTEM_DATA_BYTES = {0xF1: 1, 0xF2: 2, 0xF3: 1}
SEPARATE_SONGS = 2  # the format in which each track has its own tempo


class KeyEvent(NamedTuple):
    tick: int
    channel: int
    number: int
    is_pressed: bool


@dataclass
class TrackEvents:
    name: str = ""
    keys: list[KeyEvent] = field(default_factory=list)
    tempos: dict[int, int] = field(default_factory=dict)  # by tick: microseconds to a beat
    end: int = 0  # ticks


class MidiEvents(NamedTuple):
    division: int  # ticks to a beat or, if negative, SMPTE time
    tracks: list[TrackEvents]  # each with all the tempos that apply to it


def read_events(data: bytes) -> MidiEvents:
    """Raises ValueError with the cause. The file may be wrapped in another, as in .rmi."""
    if (start := data.find(HEADER)) < 0:
        raise ValueError("it has no MIDI header")
    file = io.BytesIO(data[start:])
    _, header = next(chunks := _chunks(file))
    form, count, division = struct.unpack(">HHh", _take(io.BytesIO(header), 6))
    if not (division if division >= 0 else division & 0xFF):
        raise ValueError("its ticks have no length")
    tracks: list[TrackEvents] = []
    while len(tracks) < count:
        kind, body = next(chunks)
        if kind == TRACK:
            tracks.append(_track(body))
    if form != SEPARATE_SONGS:
        tempos = {tick: tempo for track in tracks for tick, tempo in track.tempos.items()}
        for track in tracks:
            track.tempos = tempos
    return MidiEvents(division, tracks)


def _chunks(file: io.BytesIO) -> Iterator[tuple[bytes, bytes]]:
    while True:
        kind, size = struct.unpack(">4sI", _take(file, 8))
        yield kind, _take(file, size)


def _track(body: bytes) -> TrackEvents:
    file, track, running = io.BytesIO(body), TrackEvents(), 0
    while file.tell() < len(body):
        track.end += _quantity(file)
        if (status := _take(file, 1)[0]) < NOTE_OFF:  # it is data, and the last status holds
            if not running:
                raise ValueError("an event is of no kind")
            status = running
            file.seek(-1, io.SEEK_CUR)
        if status == META:
            kind, data = _take(file, 1)[0], _take(file, _quantity(file))
            if kind == END_OF_TRACK:
                break
            if kind == TEMPO and any(data[:3]):
                track.tempos[track.end] = int.from_bytes(data[:3])
            if kind == TRACK_NAME and not track.name:
                track.name = " ".join(data.decode(errors="replace").replace("\0", "").split())
        elif status >= SYSTEM:
            _take(file, _quantity(file) if status in {SYSEX, ESCAPE} else SYSTEM_DATA_BYTES.get(status, 0))
        else:
            running, kind = status, status & 0xF0
            data = _take(file, 1 if kind in {PROGRAM, PRESSURE} else 2)
            if kind in {NOTE_OFF, NOTE_ON}:
                track.keys.append(KeyEvent(track.end, status & 0x0F, data[0], kind == NOTE_ON and data[1] > 0))
    return track


def _quantity(file: io.BytesIO) -> int:
    """A number in up to four bytes of seven bits."""
    value = 0
    for _ in range(4):
        byte = _take(file, 1)[0]
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value
    raise ValueError("a time is too long")


def _take(file: io.BytesIO, count: int) -> bytes:
    if len(data := file.read(count)) < count:
        raise ValueError("it is cut off")
    return data

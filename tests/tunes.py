"""Melodies as pitch curves, as sung audio and as MIDI files."""

import mido
import numpy as np
from helpers import RATE, praat_pitch
from throats import glottis, throat

from melisma.dsp.scales import to_hz, to_midi

FRAME_RATE = RATE / 512
A_MINOR = [57, 60, 64, 62, 59, 65, 67, 57]
C_MAJOR = [60, 62, 64, 65, 67, 69, 71, 72, 67, 64, 65, 59, 60]


def melody_curve(notes, off=0.0, rate=FRAME_RATE, seconds=0.6, vibrato=0.4, slide=0.06):
    """In MIDI notes, with a slide between each two."""
    steps = np.array(notes, float)[(np.arange(round(len(notes) * seconds * rate)) / rate / seconds).astype(int)]
    slide = max(round(slide * rate), 1)
    total = np.cumsum(np.pad(steps, (slide // 2 + 1, (slide - 1) // 2), "edge"))
    slid = (total[slide:] - total[:-slide]) / slide
    return slid + off + vibrato * np.sin(2 * np.pi * 5.5 * np.arange(len(slid)) / rate)


def sung_tune(notes, off=0.0, **shape):
    return throat(glottis(to_hz(melody_curve(notes, off, RATE, **shape))))


def middles(pitch, count, frames=31):
    """The middle of each of a curve's equal notes. By default that is two cycles of vibrato."""
    centres = (np.arange(count) + 0.5) * len(pitch) / count
    return np.array([pitch[round(centre - frames / 2) :][:frames] for centre in centres])


def heard_notes(audio, count, frames=31):
    return middles(to_midi(praat_pitch(audio)), count, frames).mean(1)


def midi_track(notes, name=None, channel=0, ticks_per_second=960):
    """Each is a start and an end in seconds, and a note."""
    events = sorted((time, on, note) for start, end, note in notes for time, on in ((start, 1), (end, 0)))
    ticks = np.diff([round(ticks_per_second * time) for time, _, _ in events], prepend=0).tolist()
    played = (
        mido.Message("note_on", note=note, velocity=90 * on, time=tick, channel=channel)
        for (_, on, note), tick in zip(events, ticks, strict=True)
    )
    return [*([mido.MetaMessage("track_name", name=name)] if name else []), *played]


def midi_file(path, notes):
    mido.MidiFile(tracks=[[mido.Message("note_on", channel=9, note=36), *midi_track(notes)]]).save(path)
    return path


def in_turn(notes, seconds=0.6):
    return [(index * seconds, (index + 1) * seconds, note) for index, note in enumerate(notes)]

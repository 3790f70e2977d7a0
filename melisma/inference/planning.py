"""Deciding how an analysed song is sung: each part's melody, singers, shift and excitation."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt, gaussian_filter1d
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.audio.meta import AudioMeta
from melisma.data.singers import Singer
from melisma.dsp.seeds import SeedUse, derive
from melisma.errors import MelismaError
from melisma.features.check import Problem
from melisma.features.concert_pitch import concert_pitch
from melisma.features.pitch import continuous
from melisma.formats.midi import MidiLine
from melisma.formats.pitch_curve import PitchCurve
from melisma.inference.analysis import AnalysedSong
from melisma.inference.arrangement import Arrangement, Harmony, part_names
from melisma.inference.request import Excited, Request
from melisma.inference.windows import Curves
from melisma.io.console import Notice, log, warn
from melisma.music.doubling import Variation
from melisma.music.following import Followed, following, missing_warning, overhang_warning
from melisma.music.keys import Key
from melisma.music.ranges import octave_shift, part_warning, range_warning
from melisma.music.transcription import Transcription

LEAD = "lead"
POLLUTION = ("accompaniment", "harmony", "reverb", "noise")  # which the source's own waveform would carry over
HANDOVER_SECONDS = 0.012  # the width of a Gaussian, with which a singer comes in and drops out
CONSONANT_SECONDS = 0.25  # on either side of a note, that are sung with it


@dataclass(frozen=True)
class Part:
    """A harmony or a double, as it was sung."""

    name: str  # as in its file's name: harmony-1, double-1
    singers: tuple[Singer, ...]
    sung: Melody = field(repr=False)


@dataclass(frozen=True)
class Lead:
    """What one singer sang of the lead."""

    singer: Singer
    shift: float  # semitones
    frames: np.ndarray = field(repr=False)  # [T] bool: the mel frames that were theirs


@dataclass(frozen=True)
class Conversion:
    """What a conversion did. With sections, the singer, the shift and the excitation are those of the first."""

    singer: Singer
    shift: float  # semitones
    melody: Melody = field(repr=False)  # the source's, on the voice's mel frames
    sung: Melody = field(repr=False)
    excitation: Excited = "pulses"
    edited: Melody | None = field(default=None, repr=False)  # after a pitch file and tuning, and before the shift
    key: Key | None = None  # that it was tuned to; if that changes, the one of the most notes
    problems: tuple[Problem, ...] = ()  # of the source
    parts: tuple[Part, ...] = ()
    leads: tuple[Lead, ...] = ()  # each singer of the lead, in the order in which they come in
    warnings: tuple[Notice, ...] = ()  # all that was logged as one


@dataclass(frozen=True)
class PartTake:
    """What one singer sings of one part."""

    request: Request
    excitation: Excited
    curves: Curves
    gain: np.ndarray  # [T], and 0 where they rest
    delay: np.ndarray | None = None  # [T] frames by which they are behind the source


class Plan:
    """Making one finds all that is wrong with the parts, before any is sung."""

    def __init__(self, song: AnalysedSong, arrangement: Arrangement, band: AudioMeta | None = None) -> None:
        self.song, self.arrangement, self._band, self._name = song, arrangement, band, song.meta.source.name
        self.frame_rate, request = song.config.mel.frame_rate, arrangement.lead
        self._warnings = list(song.warnings)
        self._turns = arrangement.turns(len(song.melody), self.frame_rate)
        edited = continuous(self.notes.hz) if request.curve or request.tuning else song.melody
        self._shifts = {each: self._shift(edited, each, frames) for each, frames in self._turns.items()}
        if request.settings.gate == "auto":
            log.info(f"Automatic gate for {self._name}: {song.profile.gate_dbfs:.0f} dBFS")
        lead = [self._take(each, edited.shifted(self._shifts[each]), frames) for each, frames in self._turns.items()]
        harmonies = [self._harmony(harmony, number) for number, harmony in enumerate(arrangement.harmonies)]
        variations = (Variation.draw(self.notes, request.settings.seed, n) for n in range(request.settings.double))
        doubles = [[_double_of(take, variation) for take in lead] for variation in variations]
        self.parts = dict(zip([LEAD, *part_names(request.settings)], [lead, *harmonies, *doubles], strict=True))
        first, key = self.parts[LEAD][0], (request.tuning.key or self.notes.key) if request.tuning else None
        others = tuple(_part(name, takes) for name, takes in self.parts.items() if name != LEAD)
        shift, sung = self._shifts[first.request], self._shifted(edited)
        leads = tuple(Lead(each.singer, self._shifts[each], frames) for each, frames in self._turns.items())
        on_singers = dict.fromkeys(each for takes in self.parts.values() for t in takes for each in t.request.warnings)
        self.conversion = Conversion(
            singer=first.request.singer,
            shift=shift,
            melody=song.melody,
            sung=sung,
            excitation=first.excitation,
            edited=edited,
            key=key,
            problems=song.problems,
            parts=others,
            leads=leads,
            warnings=(*on_singers, *self._warnings),
        )

    def _warn(self, kind: str, text: str | None) -> None:
        if text:
            self._warnings.append(warn(kind, text))

    def _follow(self, notes: Transcription, file: PitchCurve | MidiLine, reference: float) -> Followed:
        followed = following(notes, file, reference)
        self._warn("long melody", overhang_warning(file, len(notes.hz) / self.frame_rate))
        return followed

    @cached_property
    def notes(self) -> Transcription:
        """The lead's, after a pitch file and tuning, and before the shift."""
        request, key, melody = self.arrangement.lead, self.arrangement.key, self.song.melody
        # A named key is the piano's. Otherwise the singer was in tune with a band that we may not have.
        reference = 0.0 if self._reference is None and request.tuning and request.tuning.key else self._reference
        notes = Transcription.of((melody.pitch * melody.voiced).numpy().astype(float), self.frame_rate, key, reference)
        if request.curve:
            followed = self._follow(notes, request.curve, self._reference or 0.0)
            self._warn("missing notes", missing_warning(followed, request.curve.name, self.frame_rate))
            notes = Transcription.of(followed.hz, self.frame_rate, key, reference)
        needs_key = any(not isinstance(each.line, MidiLine) for each in self.arrangement.harmonies)
        if not key and (needs_key or (request.tuning and not request.tuning.key)):
            none = f"{self._name} has no notes to find a key by."
            log.info(f"The key of {self._name} is {notes.describe()}." if notes.notes else none)
        return request.tuning(notes) if request.tuning else notes

    @cached_property
    def _reference(self) -> float | None:
        return concert_pitch(self._band) if self._band else None

    def _shift(self, melody: Melody, request: Request, frames: np.ndarray) -> float:
        settings, singer, own = self.arrangement.settings, request.singer, _within(melody, frames)
        shift = settings.offset
        if settings.is_shift_automatic:
            shift += octave_shift(own, singer)
            log.info(f"Automatic shift for {self._name} as {singer.name}: {shift:+g} semitones")
        if warning := range_warning(own.shifted(shift), singer, request.knows_only_speech):
            self._warn("range", f"{self._name} {warning}.")
        return shift

    def _shifted(self, melody: Melody) -> Melody:
        """By the shift of whoever has the lead in each frame."""
        factors = [np.float32(2 ** (shift / 12)) for shift in self._shifts.values()]
        return Melody(melody.pitch * torch.from_numpy(np.select(list(self._turns.values()), factors)), melody.voiced)

    def _take(self, request: Request, sung: Melody, frames: np.ndarray) -> PartTake:
        source = self.song.melody
        excitation = self._excitation(request, round(12 * math.log2((sung.pitch / source.pitch)[frames].median()), 2))
        gain = gaussian_filter1d(frames.astype(np.float32), HANDOVER_SECONDS * self.frame_rate, mode="nearest")
        return PartTake(request, excitation, Curves(source, sung.pitch, torch.from_numpy(self.song.profile.rest)), gain)

    def _excitation(self, request: Request, shift: float) -> Excited:
        excitation = request.excitation(shift)
        if request.settings.excitation != "auto" or request.keeps_own_sound or excitation == "singer":
            return excitation
        if excitation == "pulses":
            reason = f"a shift of {shift:+g} is too large for its own waveform"
        elif not (reason := " and ".join(each.finding for each in self.song.problems if each.kind in POLLUTION)):
            return excitation
        self._warn("pulses", f"Synthesising {self._name} from pulses, since {reason}.")
        return "pulses"

    def _harmony(self, harmony: Harmony, number: int) -> list[PartTake]:
        if isinstance(harmony.line, MidiLine):
            hz, is_used, _ = self._follow(self.notes, harmony.line, self.notes.reference)
            is_heard = _around(is_used, hz > 0, CONSONANT_SECONDS * self.frame_rate)
            if any(note.number is None for note in harmony.line.notes):
                remedy = "Give each of their lines its own track."
                self._warn("chords", f"{harmony.name} has chords, where the part rests. {remedy}")
        else:
            hz, is_heard = harmony.line.from_melody(self.notes), np.ones(len(self.song.melody), bool)
        line, lead, takes = continuous(hz), self._shifted(continuous(self.notes.hz)), []
        for request, turn in ({harmony.request: is_heard} if harmony.request else self._turns).items():
            if (frames := turn & is_heard).any():
                sung = self._shifted(line) if harmony.request else line.shifted(self._shifts[request])
                leader = None if harmony.request else _within(lead, frames)
                if warning := part_warning(harmony.name, _within(sung, frames), request.singer, leader):
                    self._warn("range", f"{self._name}: {warning}")
                seed = derive(self.arrangement.settings.seed, SeedUse.HARMONY, number)
                takes.append(_with_settings(self._take(request, sung, frames), seed=seed))
        if not takes:
            raise MelismaError(f"{self._name} has no notes, so there is nothing to sing {harmony.name} to.")
        return takes


def _within(melody: Melody, frames: np.ndarray) -> Melody:
    return Melody(melody.pitch, melody.voiced & torch.from_numpy(frames))


def _around(is_used: np.ndarray, voiced: np.ndarray, reach: float) -> np.ndarray:
    """The frames whose nearest note is used, and is within `reach`."""
    distance, (nearest,) = distance_transform_edt(~voiced, return_indices=True)
    return is_used[nearest] & (distance <= reach) & voiced.any()


def _with_settings(take: PartTake, **changes: Any) -> PartTake:
    return replace(take, request=replace(take.request, settings=replace(take.request.settings, **changes)))


def _double_of(take: PartTake, variation: Variation) -> PartTake:
    curves, frames = take.curves, np.arange(len(take.gain))
    places = (frames - variation.delay).clip(0, frames[-1])

    def late(curve: Tensor, factor: np.ndarray | float = 1.0) -> Tensor:
        return torch.from_numpy(np.interp(places, frames, curve.numpy() * factor)).float()

    speed = torch.from_numpy(1 - np.gradient(variation.delay)).float()
    source = Melody(late(curves.source.pitch) * speed, late(curves.source.voiced) > 0.5)
    curves = Curves(source, late(curves.pitch, 2 ** (variation.semitones / 12)), late(curves.rest))
    gain = late(torch.from_numpy(take.gain), variation.gain).numpy()
    double = PartTake(take.request, take.excitation, curves, gain, variation.delay)
    return _with_settings(double, seed=variation.seed, formant=take.request.settings.formant + variation.formant)


def _part(name: str, takes: list[PartTake]) -> Part:
    gains = torch.from_numpy(np.array([take.gain for take in takes]))
    pitch = torch.stack([take.curves.pitch for take in takes]).gather(0, gains.argmax(0)[None])[0]
    sung = Melody(pitch, takes[0].curves.source.voiced & (gains.sum(0) > 0.5))
    return Part(name, tuple(take.request.singer for take in takes), sung)

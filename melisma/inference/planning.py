"""Deciding how an analysed song is sung: each part's singers, shift, curve and excitation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d

from melisma.audio.melody import Melody
from melisma.config.conversion import Settings
from melisma.data.singers import Singer
from melisma.errors import MelismaError
from melisma.features.check import Problem
from melisma.formats.labels import Label
from melisma.inference.analysis import AnalysedSong
from melisma.inference.arrangement import Arrangement, frames_between
from melisma.inference.groundwork import Groundwork
from melisma.inference.lines import LEAD, Line, Lines
from melisma.inference.manner import bend_of
from melisma.inference.request import Excited, Request
from melisma.inference.takes import PartTake, delay_curve
from melisma.inference.windows import Curves
from melisma.io.console import Notice, log, warn
from melisma.music.keys import Key
from melisma.music.ranges import octave_shift, part_warning, range_warning

POLLUTION = ("accompaniment", "harmony", "reverb", "noise")  # which the source's own waveform would carry over
HANDOVER_SECONDS = 0.012  # the width of a Gaussian, with which a singer comes in and drops out
RUN_UP_SECONDS = 1.5  # that a singer sings unheard before coming in, and after dropping out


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
    edited: Melody | None = field(default=None, repr=False)  # as it was sung, but before the shift
    key: Key | None = None  # that it was tuned to; if that changes, the one of the most notes
    problems: tuple[Problem, ...] = ()  # of the source
    parts: tuple[Part, ...] = ()
    leads: tuple[Lead, ...] = ()  # each singer of the lead, in the order in which they come in, without retakes
    warnings: tuple[Notice, ...] = ()  # all that was logged as one


class Turn(NamedTuple):
    request: Request
    shift: float | np.ndarray  # semitones, or [T] of them
    frames: np.ndarray  # [T] bool


@dataclass
class PartPlan:
    """The retakes lie over the takes, which are just as they would be without them."""

    takes: list[PartTake] = field(default_factory=list)  # each over the whole song
    retakes: list[PartTake] = field(default_factory=list)  # each over its own stretch, in their order
    replaced: np.ndarray | float = 0.0  # [T] the retakes' share of each frame

    @property
    def singers(self) -> tuple[Singer, ...]:
        return tuple(dict.fromkeys(take.request.singer for take in [*self.takes, *self.retakes]))

    def melody(self) -> Melody:
        """Of whoever is loudest in each frame."""
        source = self.takes[0].curves.source
        pitch, most = source.pitch.clone(), torch.zeros(len(source))
        for take, share in [*((take, 1 - self.replaced) for take in self.takes), *((take, 1) for take in self.retakes)]:
            frames, gain = take.curves.frames, torch.from_numpy(take.gain * share).float()
            pitch[frames] = take.curves.pitch.where(gain > most[frames], pitch[frames])
            most[frames] = gain.maximum(most[frames])
        return Melody(pitch, source.voiced & (most > 0.3))


class Plan:
    """Making one finds all that is wrong with the parts, before any is sung."""

    def __init__(self, song: AnalysedSong, arrangement: Arrangement, lines: Lines, groundwork: Groundwork) -> None:
        self.song, self.arrangement, self.lines, self._name = song, arrangement, lines, song.meta.source.name
        self.frame_rate, request, lead = song.config.mel.frame_rate, arrangement.lead, lines[LEAD]
        self._warnings, self._bend = [*song.warnings, *lines.warnings], np.zeros(len(song.melody))  # the lead's
        self._turns = [
            Turn(each, self._shift(arrangement.settings, each, frames), frames)
            for each, frames in arrangement.turns(len(song.melody), self.frame_rate).items()
        ]
        if request.settings.gate == "auto":
            log.info(f"Automatic gate for {self._name}: {song.profile.gate_dbfs:.0f} dBFS")
        self._groundwork = groundwork
        self._sung: dict[tuple[Line, int], tuple[Turn, np.ndarray | float, PartTake]] = {}  # by line and turn
        self.parts = {name: self._part(line) for name, line in lines.items()}
        for label, singer in arrangement.retakes:
            leads = self._retaken(label, singer)
            for name, line in lines.items():
                self._add_retake(self.parts[name], line, self._turns_of(line, leads, label.settings))
        first, key = self._turns[0], (request.tuning.key or lines.notes.key) if request.tuning else None
        takes = [take for part in self.parts.values() for take in [*part.takes, *part.retakes]]
        self.conversion = Conversion(
            singer=first.request.singer,
            shift=float(first.shift),
            melody=song.melody,
            sung=Melody(self.parts[LEAD].melody().pitch, lead.melody.voiced),
            excitation=self.parts[LEAD].takes[0].excitation,
            edited=_bent(lead.melody, self._bend),
            key=key,
            problems=song.problems,
            parts=tuple(Part(name, part.singers, part.melody()) for name, part in self.parts.items() if name != LEAD),
            leads=tuple(Lead(turn.request.singer, float(turn.shift), turn.frames) for turn in self._turns),
            warnings=(*dict.fromkeys(each for take in takes for each in take.request.warnings), *self._warnings),
        )

    def _warn(self, kind: str, text: str) -> None:
        if all(text != each.text for each in self._warnings):
            self._warnings.append(warn(kind, text))

    def _shift(self, settings: Settings, request: Request, frames: np.ndarray, where: str = "") -> float:
        singer, own, shift = request.singer, _within(self.lines[LEAD].melody, frames), settings.offset
        if settings.is_shift_automatic:
            shift += octave_shift(own, singer)
            log.info(f"Automatic shift for {self._name}{where} as {singer.name}: {shift:+g} semitones")
        if warning := range_warning(own.shifted(shift), singer, request.knows_only_speech):
            self._warn("range", f"{self._name}{where} {warning}.")
        return shift

    def _retaken(self, label: Label, singer: Request | None) -> list[Turn]:
        """A turn for each of the lead's. A singer keeps their shift, and a new one gets an octave of their own."""
        frames, turns = np.zeros(len(self.song.melody), bool), []
        frames[frames_between(label.start, label.stop, len(frames), self.frame_rate)] = True
        settings, where = self.arrangement.settings.changed(label.settings), f" at {label.start:g} s"
        for turn in self._turns:
            request, own, shift = singer or turn.request.changed(label.settings), frames & turn.frames, turn.shift
            known = next((each for each in [turn, *self._turns] if each.request.singer == request.singer), None)
            if own.any() and known and "shift" not in label.settings:
                shift = known.shift
            elif own.any():
                whole = known.frames if known and settings.is_shift_automatic else frames
                shift = self._shift(settings, request, whole, where)
            turns.append(Turn(request, shift, own))
        return turns

    def _turns_of(self, line: Line, leads: Sequence[Turn], changes: Mapping[str, Any]) -> list[Turn]:
        """A part with a singer of its own has one turn, with the shift of whoever has the lead in each frame."""
        if line.singer:
            shifts = np.select([turn.frames for turn in self._turns], [turn.shift for turn in leads])
            leads = [Turn(line.singer.changed(changes), shifts, np.any([turn.frames for turn in leads], 0))]
        return [Turn(line.request(request), shift, frames & line.is_heard) for request, shift, frames in leads]

    def _part(self, line: Line) -> PartPlan:
        part = PartPlan()
        for index, turn in enumerate(self._turns_of(line, self._turns, {})):
            if turn.frames.any():
                self._check_range(line, turn)
                bend = self._groundwork((line, index), partial(self._bend_of, line, turn))
                part.takes.append(take := self._take(line, turn, bend))
                self._sung[line, index] = turn, bend, take
        if not part.takes:
            name = line.harmony and line.harmony.name
            raise MelismaError(f"{self._name} has no notes, so there is nothing to sing {name} to.")
        return part

    def _add_retake(self, part: PartPlan, line: Line, turns: Sequence[Turn]) -> None:
        mel, stretch = self.song.config.mel, np.any([turn.frames for turn in turns], 0)
        for index, turn in enumerate(turns):
            if turn.frames.any():
                old_turn, old_bend, old = self._sung[line, index]
                take = self._take(line, turn, self._bend_of(line, turn, stretch, old_bend))
                take = take.in_step_with(old, mel) if np.all(turn.shift == old_turn.shift) else take
                part.retakes.append(take.cropped(round(RUN_UP_SECONDS * self.frame_rate), mel))
        gain = self._handover(stretch)
        part.replaced += delay_curve(gain, line.variation.delay) if line.variation else gain

    def _check_range(self, line: Line, turn: Turn) -> None:
        if line.harmony:
            sung, lead = (_within(_bent(each.melody, turn.shift), turn.frames) for each in (line, self.lines[LEAD]))
            if warning := part_warning(line.harmony.name, sung, turn.request.singer, None if line.singer else lead):
                self._warn("range", f"{self._name}: {warning}")

    def _bend_of(
        self, line: Line, turn: Turn, stretch: np.ndarray | None = None, before: np.ndarray | float = 0.0
    ) -> np.ndarray | float:
        settings = turn.request.settings
        shares = line.least_manner.clip(settings.manner)
        if not (shares.any() or settings.vibrato != 1 or np.any(before)):  # and so no notes need be found
            return 0.0
        return bend_of(line.contour, self.song.profile.level_db, turn.request, shares, stretch, before)

    def _handover(self, frames: np.ndarray) -> np.ndarray:
        return gaussian_filter1d(frames.astype(np.float32), HANDOVER_SECONDS * self.frame_rate, mode="nearest")

    def _take(self, line: Line, turn: Turn, bend: np.ndarray | float) -> PartTake:
        if line is self.lines[LEAD]:
            self._bend = np.where(turn.frames, bend, self._bend)
        source, sung = self.song.melody, _bent(line.melody, turn.shift + bend)
        shift = round(12 * math.log2((sung.pitch / source.pitch)[turn.frames].median()), 2)
        curves = Curves(source, sung.pitch, torch.from_numpy(self.song.profile.rest))
        take = PartTake(turn.request, self._excitation(turn.request, shift), curves, self._handover(turn.frames))
        return take.varied(line.variation) if line.variation else take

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


def _within(melody: Melody, frames: np.ndarray) -> Melody:
    return Melody(melody.pitch, melody.voiced & torch.from_numpy(frames))


def _bent(melody: Melody, semitones: np.ndarray | float) -> Melody:
    factors = np.exp2(np.broadcast_to(semitones, len(melody)) / 12).astype(np.float32)
    return replace(melody, pitch=melody.pitch * torch.from_numpy(factors))

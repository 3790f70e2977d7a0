"""What each part of a song has to sing, whoever sings it: the lead's notes, and the other parts' from them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import distance_transform_edt

from melisma.audio.melody import Melody
from melisma.audio.meta import AudioMeta
from melisma.dsp.seeds import SeedUse, derive
from melisma.features.concert_pitch import concert_pitch
from melisma.features.pitch import continuous
from melisma.formats.midi import MidiLine
from melisma.formats.pitch_curve import PitchCurve
from melisma.inference.analysis import AnalysedSong
from melisma.inference.arrangement import Arrangement, Harmony, part_names
from melisma.inference.request import Request
from melisma.io.console import Notice, log, warn
from melisma.music.contour import Contour
from melisma.music.doubling import Variation
from melisma.music.following import Followed, following, missing_warning, overhang_warning, seams
from melisma.music.transcription import Transcription

LEAD = "lead"
CONSONANT_SECONDS = 0.25  # on either side of a note, that are sung with it
DOUBLE_MANNER = 0.5  # the least share of a drawn curve. With all of one, a double's scoops would flam with the lead's.


@dataclass(frozen=True, eq=False)
class Line:
    melody: Melody  # before any shift
    frame_rate: float
    is_heard: np.ndarray  # [T] bool
    least_manner: np.ndarray  # [T] the share of its curve that is drawn, whatever the settings
    seeds: tuple[SeedUse, int] | None = None  # by which a part's seed follows from the lead's
    variation: Variation | None = None
    harmony: Harmony | None = None

    @cached_property
    def contour(self) -> Contour:
        return Contour.of((self.melody.pitch * self.melody.voiced).numpy().astype(float), self.frame_rate)

    @property
    def singer(self) -> Request | None:
        """None is whoever sings the lead."""
        return self.harmony.request if self.harmony else None

    def request(self, lead: Request) -> Request:
        """A part has its own seed and breath."""
        if not self.seeds:
            return lead
        settings = replace(lead.settings, seed=derive(lead.settings.seed, *self.seeds))
        return replace(lead, settings=settings, has_own_breath=True)


class Lines(dict[str, Line]):
    """By their parts' names."""

    def __init__(self, song: AnalysedSong, arrangement: Arrangement, band: AudioMeta | None) -> None:
        self._song, self._arrangement, self._band, self._name = song, arrangement, band, song.meta.source.name
        self._frame_rate, self.warnings, request = song.config.mel.frame_rate, list[Notice](), arrangement.lead
        self._hz = (song.melody.pitch * song.melody.voiced).numpy().astype(float)
        melody = continuous(self.notes.hz) if request.curve or request.tuning else song.melody
        is_seam = seams(self._hz, self.notes) if isinstance(request.curve, MidiLine) else np.zeros(len(melody))
        lead = Line(melody, self._frame_rate, np.ones(len(melody), bool), 1.0 * is_seam)
        harmonies = [self._harmony(harmony, number) for number, harmony in enumerate(arrangement.harmonies)]
        doubles = [self._double(lead, number) for number in range(request.settings.double)]
        self.update(zip([LEAD, *part_names(request.settings)], [lead, *harmonies, *doubles], strict=True))

    @cached_property
    def notes(self) -> Transcription:
        """The lead's, after a pitch file and tuning, and before the shift."""
        request, key = self._arrangement.lead, self._arrangement.key
        # A named key is the piano's. Otherwise the singer was in tune with a band that we may not have.
        reference = 0.0 if self._reference is None and request.tuning and request.tuning.key else self._reference
        notes = Transcription.of(self._hz, self._frame_rate, key, reference)
        if request.curve:
            followed = self._follow(notes, request.curve, self._reference or 0.0)
            self._warn("missing notes", missing_warning(followed, request.curve.name, self._frame_rate))
            notes = Transcription.of(followed.hz, self._frame_rate, key, reference)
        needs_key = any(not isinstance(each.line, MidiLine) for each in self._arrangement.harmonies)
        if not key and (needs_key or (request.tuning and not request.tuning.key)):
            none = f"{self._name} has no notes to find a key by."
            log.info(f"The key of {self._name} is {notes.describe()}." if notes.notes else none)
        return request.tuning(notes) if request.tuning else notes

    @cached_property
    def _reference(self) -> float | None:
        return concert_pitch(self._band) if self._band else None

    def _warn(self, kind: str, text: str | None) -> None:
        if text:
            self.warnings.append(warn(kind, text))

    def _follow(self, notes: Transcription, file: PitchCurve | MidiLine, reference: float) -> Followed:
        followed = following(notes, file, reference)
        self._warn("long melody", overhang_warning(file, len(notes.hz) / self._frame_rate))
        return followed

    def _harmony(self, harmony: Harmony, number: int) -> Line:
        if isinstance(harmony.line, MidiLine):
            hz, is_used, _ = self._follow(self.notes, harmony.line, self.notes.reference)
            is_heard = _around(is_used, hz > 0, CONSONANT_SECONDS * self._frame_rate)
            if any(note.number is None for note in harmony.line.notes):
                remedy = "Give each of their lines its own track."
                self._warn("chords", f"{harmony.name} has chords, where the part rests. {remedy}")
        else:
            hz, is_heard = harmony.line.from_melody(self.notes), np.ones(len(self._hz), bool)
        seeds = (SeedUse.HARMONY, number)
        variation = Variation.of_harmony(self.notes, derive(self._arrangement.settings.seed, *seeds), number)
        return Line(continuous(hz), self._frame_rate, is_heard, np.ones(len(hz)), seeds, variation, harmony)

    def _double(self, lead: Line, number: int) -> Line:
        seeds = (SeedUse.DOUBLE, number)
        variation = Variation.of_double(self.notes, derive(self._arrangement.settings.seed, *seeds), number)
        return replace(lead, least_manner=lead.least_manner.clip(DOUBLE_MANNER), seeds=seeds, variation=variation)


def _around(is_used: np.ndarray, voiced: np.ndarray, reach: float) -> np.ndarray:
    """The frames whose nearest note is used, and is within `reach`."""
    distance, (nearest,) = distance_transform_edt(~voiced, return_indices=True)
    return is_used[nearest] & (distance <= reach) & voiced.any()

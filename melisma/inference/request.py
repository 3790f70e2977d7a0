"""A conversion's settings, with what they name looked up in the voice."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, SupportsFloat

import numpy as np
import torch
from torch import Tensor

from melisma.config import WEIGHTLESS, SamplingConfig
from melisma.config.conversion import Settings
from melisma.config.validation import build
from melisma.data.singers import Singer, mean_clarity, mean_manner
from melisma.dsp.seeds import SeedUse, noise_at
from melisma.errors import MelismaError
from melisma.formats.midi import MidiLine
from melisma.formats.pitch_curve import PitchCurve
from melisma.inference.postprocessing import Shaping
from melisma.inference.renderer import Target
from melisma.io.console import Notice
from melisma.io.text import composed
from melisma.models.manner import MannerModel
from melisma.models.objectives import check_steps
from melisma.models.svc.model import SVCModel
from melisma.models.synthesisers.interface import Synthesiser
from melisma.modules.diction import Diction
from melisma.modules.memory import favouring
from melisma.modules.singers import SingerRecord
from melisma.music.tuning import Tuning

SingerChoice = str | Mapping[str, float] | None
Clip = str | Path | tuple[np.ndarray, int]  # a file, or samples with their rate
Reference = Clip | Sequence[Clip]
Excited = Literal["singer", "source", "pulses"]

SHARPEN, SHARPEN_WITHOUT_MEMORY = 0.8, 0.5  # more gains naturalness, and loses likeness
REFERENCE_DICTION = 0.7  # a base loses fewer words than a trained voice or a stream, so it can keep more likeness
COLOURS = 12  # the ripples across the spectrum in which one take's choice of sounds differs from another's
MAX_SOURCE_SHIFT = 24.0  # semitones either way, past which the source has lost its lead over pulses


@dataclass(frozen=True, eq=False)
class Request:
    settings: Settings
    singer: Singer
    record: SingerRecord = field(repr=False)  # what the model is given
    shares: Tensor | None  # [S], if the singer came from the voice's tables
    warnings: tuple[Notice, ...]  # on a reference
    knows_only_speech: bool
    own_sampling: SamplingConfig  # the voice's
    tuning: Tuning | None
    curve: PitchCurve | MidiLine | None = field(repr=False)
    model: SVCModel = field(repr=False)
    diction: Diction | None = field(repr=False)
    manner: MannerModel = field(repr=False)
    synthesisers: Mapping[str, Synthesiser] = field(repr=False)  # by excitation
    has_own_breath: bool = False  # and consonants, in place of the source's, as a part has

    def __post_init__(self) -> None:
        check_steps(self.model.config, self.sampling)
        if (excitation := self.settings.excitation) not in {"auto", *self.synthesisers}:
            remedy = f"For the {excitation}'s, add --vocoder {WEIGHTLESS}."
            raise MelismaError(f"A neural vocoder makes its own excitation. {remedy}")
        if self.settings.diction and not self.diction:
            raise MelismaError("This voice has no diction, and Melisma's needs the default mel. Leave --diction out.")

    def changed(self, settings: Mapping[str, Any]) -> "Request":
        return replace(self, settings=self.settings.changed(settings)) if settings else self

    @cached_property
    def sampling(self) -> SamplingConfig:
        """The voice's own, under the settings. A stream takes no diffusion steps unless it is asked to."""
        own = asdict(self.own_sampling) | ({"steps": 0} if self.settings.is_live else {})
        return build(SamplingConfig, own | {k: v for k in own if (v := getattr(self.settings, k)) is not None})

    @cached_property
    def has_memory(self) -> bool:
        """A singer without one sounds better through the source's waveform."""
        return bool(self.record.remembered > 0)

    @property
    def keeps_own_sound(self) -> bool:
        """Amphion's models and neural vocoders get nothing of the source's, and no sharpening, unless asked for."""
        return self.model.config.encoder != "prior" or "source" not in self.synthesisers

    @cached_property
    def target(self) -> Target:
        """Seed 0 takes the singer's sounds as they come, and any other favours some of them."""
        sharpen, diction, borrows = self.settings.sharpen, self.settings.diction, not self.keeps_own_sound
        if sharpen is None:
            sharpen = 0 if self.keeps_own_sound else SHARPEN if self.has_memory else SHARPEN_WITHOUT_MEMORY
        if diction is None:
            loses_few = self.model.config.is_base and not self.settings.is_live
            diction = (REFERENCE_DICTION if loses_few else 1.0) * (borrows and self.has_memory)
        contrast, formant = self.sampling.contrast, self.settings.formant
        record = replace(self.record, clarity_db=self.record.shares.new_tensor([self.singer.clarity_db]))
        bandwidth_hz = self.singer.bandwidth_hz
        if self.settings.seed and self.has_memory:
            draws = torch.from_numpy(noise_at(self.settings.seed, SeedUse.MEMORY, 0, COLOURS))
            record = replace(record, memory=favouring(record.memory, self.model.mel.bands, draws))
        return Target(record, Shaping(diction, contrast, sharpen, formant, bandwidth_hz, borrows, self.has_own_breath))

    def excitation(self, shift: float) -> Excited:
        """For a clean source."""
        if self.settings.excitation != "auto":
            return self.settings.excitation
        if self.keeps_own_sound:
            return "pulses"
        return "singer" if self.has_memory else "pulses" if abs(shift) > MAX_SOURCE_SHIFT else "source"


def singer_shares(choice: SingerChoice, singers: Sequence[Singer]) -> Tensor:
    """[S], summing to 1, from a name, a blend such as "a:0.7,b:0.3", or a mapping of names to weights."""
    names = [composed(singer.name) for singer in singers]
    listed = ", ".join(names)
    if choice is None:
        if len(names) > 1:
            raise MelismaError(f"This voice has several singers. Choose one with --singer: {listed}.")
        choice = names[0]
    if not isinstance(choice, str) and not hasattr(choice, "items"):
        raise MelismaError(f"A singer is chosen by name, not by {choice!r}. Choose from: {listed}.")
    shares = torch.zeros(len(names), dtype=torch.float64)
    for name, weight in _blend(choice, names) if isinstance(choice, str) else choice.items():
        if not isinstance(name, str) or composed(name) not in names:
            raise MelismaError(f"This voice has no singer {name!r}. Choose from: {listed}.")
        shares[names.index(composed(name))] += (
            weight if isinstance(weight, SupportsFloat) and float(weight) >= 0 else math.nan
        )
    if not 0 < shares.sum() < math.inf:
        raise MelismaError("A blend's weights must be numbers, none below 0 and not all 0, as in a:0.7,b:0.3.")
    return (shares / shares.sum()).float()


def _blend(text: str, names: Sequence[str]) -> list[tuple[str, float]]:
    if composed(text) in names:  # a name may hold commas and colons of its own
        return [(text, 1.0)]
    pairs = []
    for part in (part.strip() for part in text.split(",")):
        name, colon, weight = part.rpartition(":")
        try:
            pairs.append((name.strip(), float(weight)) if colon and composed(part) not in names else (part, 1.0))
        except ValueError:
            pairs.append((name.strip(), math.nan))
    return pairs


def blended(shares: Tensor, singers: Sequence[Singer]) -> Singer:
    """The singer that a blend amounts to: the members' mean, with the brightest one's bandwidth."""
    members = [(singer, float(share)) for singer, share in zip(singers, shares, strict=True) if share > 0]
    if len(members) == 1:
        return members[0][0]
    low, median, high = (
        math.prod(getattr(singer, edge) ** share for singer, share in members)
        for edge in ("low_hz", "median_hz", "high_hz")
    )
    name = " + ".join(f"{singer.name} {share:.0%}" for singer, share in members)
    bandwidth_hz = max(singer.bandwidth_hz for singer, _ in members)
    manner = mean_manner(singers, shares.tolist())
    clarity_db = mean_clarity([singer.clarity_db for singer in singers], shares.tolist())
    return Singer(name, low, median, high, bandwidth_hz, manner=manner, clarity_db=clarity_db)

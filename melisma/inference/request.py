"""A conversion's settings, with what they name looked up in the voice."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, SupportsFloat

import numpy as np
import torch
from torch import Tensor

from melisma.config import SamplingConfig
from melisma.config.conversion import Settings
from melisma.data.singers import Singer
from melisma.errors import MelismaError
from melisma.formats.midi import MidiLine
from melisma.formats.pitch_curve import PitchCurve
from melisma.inference.postprocessing import Shaping
from melisma.inference.renderer import Target
from melisma.io.console import Notice
from melisma.io.text import composed
from melisma.models.svc.model import SVCModel
from melisma.models.synthesisers.interface import Synthesiser
from melisma.modules.diction import Diction
from melisma.modules.singers import SingerRecord
from melisma.music.tuning import Tuning

SingerChoice = str | Mapping[str, float] | None
Clip = str | Path | tuple[np.ndarray, int]  # a file, or samples with their rate
Reference = Clip | Sequence[Clip]
Excited = Literal["singer", "source", "pulses"]

SHARPEN, SHARPEN_WITHOUT_MEMORY = 0.8, 0.5  # more gains naturalness, and loses likeness
MAX_SOURCE_SHIFT = 24.0  # semitones either way, past which the source has lost its lead over pulses


@dataclass(frozen=True, eq=False)
class Request:
    settings: Settings
    singer: Singer
    record: SingerRecord = field(repr=False)  # what the model is given
    shares: Tensor | None  # [S], if the singer came from the voice's tables
    warnings: tuple[Notice, ...]  # on a reference
    knows_only_speech: bool
    sampling: SamplingConfig  # the voice's own, under the settings
    tuning: Tuning | None
    curve: PitchCurve | MidiLine | None = field(repr=False)
    model: SVCModel = field(repr=False)
    diction: Diction | None = field(repr=False)
    synthesisers: Mapping[str, Synthesiser] = field(repr=False)  # by excitation

    @cached_property
    def has_memory(self) -> bool:
        """A singer without one sounds better through the source's waveform."""
        return bool(self.record.remembered > 0)

    @property
    def keeps_own_sound(self) -> bool:
        """Amphion's models and neural vocoders get nothing of the source's, and no sharpening, unless asked for."""
        return self.model.config.encoder != "prior" or "source" not in self.synthesisers

    @property
    def target(self) -> Target:
        sharpen, diction, borrows = self.settings.sharpen, self.settings.diction, not self.keeps_own_sound
        if sharpen is None:
            sharpen = 0 if self.keeps_own_sound else SHARPEN if self.has_memory else SHARPEN_WITHOUT_MEMORY
        if diction is None:
            diction = float(borrows and self.has_memory)
        contrast, formant = self.sampling.contrast, self.settings.formant
        return Target(self.record, Shaping(diction, contrast, sharpen, formant, self.singer.bandwidth_hz, borrows))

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
    """The singer that a blend amounts to: the members' mean range, and the brightest one's bandwidth."""
    members = [(singer, float(share)) for singer, share in zip(singers, shares, strict=True) if share > 0]
    if len(members) == 1:
        return members[0][0]
    low, median, high = (
        math.prod(getattr(singer, edge) ** share for singer, share in members)
        for edge in ("low_hz", "median_hz", "high_hz")
    )
    name = " + ".join(f"{singer.name} {share:.0%}" for singer, share in members)
    return Singer(name, low, median, high, max(singer.bandwidth_hz for singer, _ in members))

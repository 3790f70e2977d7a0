"""What a user asks of one conversion, and how it is read."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, SupportsFloat, TypedDict

import numpy as np
import torch
from torch import Tensor

from melisma.config import SamplingConfig, within
from melisma.data.singers import Singer
from melisma.errors import MelismaError
from melisma.formats.pitch_curve import PitchCurve
from melisma.io.text import composed
from melisma.modules.singers import SingerRecord
from melisma.music.tuning import Tuning

SingerChoice = str | Mapping[str, float] | None
Reference = str | Path | tuple[np.ndarray, int]  # a file, or samples with their rate
ExcitationChoice = Literal["auto", "source", "pulses"]
AUTOMATIC = re.compile(r"(?:auto|shared)([+-]\d+(?:\.\d+)?)?")
MAX_SHIFT = 48.0  # semitones
SHARPEN = 0.5  # more gains naturalness, and loses likeness


@dataclass(frozen=True)
class Controls:
    formant: float = within(0.0, -12, 12)  # semitones
    seed: int = within(0, 0, 2**63 - 1)
    gate: float | None = within(None, -120, 0)  # dBFS
    excitation: ExcitationChoice = "auto"
    sharpen: float | None = within(None, 0, 2)  # None leaves it to the voice and its vocoder
    auto_gate: bool = False  # just above the song's own background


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


def read_shift(shift: float | str) -> float | None:
    """Semitones, or None for "auto", and for "shared", which is the same to a single song."""
    if AUTOMATIC.fullmatch(str(shift)) and abs(shift_offset(shift)) <= MAX_SHIFT:
        return None
    try:
        if abs(semitones := float(shift)) <= MAX_SHIFT:
            return semitones
    except (TypeError, ValueError):
        pass
    raise MelismaError(f"The shift must be auto, or semitones from -{MAX_SHIFT:g} to {MAX_SHIFT:g}, not {shift!r}.")


def shift_offset(shift: float | str) -> float:
    """The semitones that are added to an automatic octave, as in "auto-2"."""
    return float(found[1] or 0) if (found := AUTOMATIC.fullmatch(str(shift))) else 0.0


class Options(TypedDict, total=False):
    """Each may be None, which leaves it to the voice."""

    steps: int | None  # of diffusion; 0 gives the prior alone
    sampler: str | None  # ddim, ddpm, pndm or dpm
    temperature: float | None  # scales the starting noise
    guidance: float | None  # towards the singer, away from the voice's others
    centring: float | None  # from 0 to 1: moves the song's mean content to the singer's
    contrast: float | None  # from 0 to 2: deepens the changes from one sound to the next
    formant: float | None  # semitones
    seed: int | None
    gate: float | str | None  # dBFS, or "auto": mute the output where the source is quieter
    tune: str | None  # a key, "chromatic" or "auto", with an optional strength: "A-minor:0.8"
    pitch: str | Path | None  # a CSV or MIDI file with the melody to sing
    excitation: ExcitationChoice | None  # what is filtered into the voice: auto, source or pulses
    sharpen: float | None  # from 0 to 2: deepens the peaks and valleys of the generated spectrum
    reference: Reference | None  # for a base model, in place of a singer


@dataclass(frozen=True)
class Request:
    """A conversion's settings, checked, and with the voice's own filled in."""

    shares: Tensor | None  # [S], if the singer came from the voice's tables
    singer: Singer
    shift: float | None  # semitones; None is automatic
    sampling: SamplingConfig
    controls: Controls
    record: SingerRecord | None = field(default=None, repr=False)  # what the model is given; `Voice.request` sets it
    tuning: Tuning | None = None
    curve: PitchCurve | None = field(default=None, repr=False)
    offset: float = 0.0  # semitones, on top of an automatic shift

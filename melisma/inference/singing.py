"""Deciding how an analysed song is sung, and running the chain over it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from melisma.audio.melody import Melody
from melisma.data.singers import Singer
from melisma.dsp.blocks import BlockReader, Blocks, resampled
from melisma.features.check import Problem
from melisma.inference.analysis import FIRST_PASS_SHARE, Progress, Song
from melisma.inference.chain import Block, Chain, Map
from melisma.inference.request import Request
from melisma.io.console import log
from melisma.io.workers import side_by_side
from melisma.music.notes import Key
from melisma.music.ranges import octave_shift, range_warning
from melisma.music.tuning import edited_melody

# Past these the source has lost its lead over pulses. See docs/figures.md.
MAX_SOURCE_SHIFT = 24.0  # semitones, either way
MAX_BACKGROUND_DB = -25.0  # against the singing


@dataclass(frozen=True)
class Conversion:
    """What a conversion did."""

    singer: Singer
    shift: float  # semitones
    melody: Melody = field(repr=False)  # the source's, on the voice's mel frames
    excitation: Literal["singer", "source", "pulses"] = "pulses"
    edited: Melody | None = field(default=None, repr=False)  # after a pitch file and tuning, and before the shift
    key: Key | None = None  # that it was tuned to
    problems: tuple[Problem, ...] = ()  # of the source

    @property
    def sung(self) -> Melody:
        return (self.edited or self.melody).shifted(self.shift)


def plan_conversion(song: Song, request: Request, prefers_source: bool, knows_only_speech: bool) -> Conversion:
    """Settle the melody, the shift and the excitation."""
    singer, settings, name = request.singer, request.settings, song.meta.source.name
    melody, key = edited_melody(song.melody, request.curve, request.tuning, song.config.mel.frame_rate, name)
    shift = settings.offset
    if settings.is_shift_automatic:
        shift += octave_shift(melody, singer)
        log.info(f"Automatic shift for {name} as {singer.name}: {shift:+g} semitones")
    if warning := range_warning(sung := melody.shifted(shift), singer, knows_only_speech):
        log.warning(f"{name} {warning}.")
    if (excitation := settings.excitation) == "auto" and prefers_source and request.has_memory:
        excitation = "singer"
    elif excitation == "auto":
        moved = round(12 * math.log2((sung.pitch / song.melody.pitch).median()), 2) if request.curve else shift
        excitation = _automatic_excitation(song, moved) if prefers_source else "pulses"
    return Conversion(singer, shift, song.melody, excitation, melody, key, song.problems)


def _automatic_excitation(song: Song, shift: float) -> Literal["source", "pulses"]:
    if abs(shift) > MAX_SOURCE_SHIFT:
        reason = f"a shift of {shift:+g} is too large for its own waveform"
    elif song.profile.background_db > MAX_BACKGROUND_DB:
        reason = f"its background is only {-song.profile.background_db:.0f} dB below the singing"
    elif song.profile.is_reverberant:
        reason = "its notes ring on, as in reverb"
    else:
        return "source"
    log.info(f"Synthesising {song.meta.source.name} from pulses, since {reason}.")
    return "pulses"


def planned_block(song: Song, plan: Conversion, request: Request) -> Block:
    """The whole song, as it is to be sung."""
    gate_db = request.gate_db(song.profile)
    if request.settings.gate == "auto":
        log.info(f"Automatic gate for {song.meta.source.name}: {gate_db:.0f} dBFS")
    ratio = (plan.sung.pitch / song.melody.pitch).numpy()
    return replace(song.block(), ratio=ratio, excitation=plan.excitation, gate_db=gate_db, request=request)


def sung_blocks(chain: Chain, song: Song, whole: Block) -> Blocks:
    """Mono audio with the song's own sample rate and length."""
    audio = resampled(chain.over(whole, song.audio()), song.config.mel.sample_rate, song.meta.source.sample_rate)
    return BlockReader(audio).until(song.meta.samples)


def windows_at_once(workers: int, frames: int, progress: Progress) -> Map:
    """Works on several windows at once, which changes only the last bits. All the stages together have `frames`."""
    done = 0

    def run(process: Callable[[Block], np.ndarray], windows: Sequence[Block]) -> Iterator[np.ndarray]:
        nonlocal done
        jobs = (partial(process, window) for window in windows)
        for window, made in zip(windows, side_by_side(jobs, min(len(windows), workers)), strict=True):
            done += len(window)
            progress(FIRST_PASS_SHARE + (1 - FIRST_PASS_SHARE) * min(done / frames, 1))
            yield made

    return run

"""Laying a converted vocal over its backing track."""

import math
from fractions import Fraction
from pathlib import Path

import numpy as np

from melisma.audio.meta import AudioMeta
from melisma.audio.spool import SpooledSource
from melisma.audio.writing import is_lossy, write_audio
from melisma.dsp.blocks import BlockReader, Blocks, stereo
from melisma.dsp.dynamics import true_peak, true_peak_limited
from melisma.io.console import log
from melisma.io.paths import nearest_folder
from melisma.music.effects import TAIL_SECONDS, transposed, with_reverb

CEILING_DB, LOSSY_CEILING_DB = -1.05, -2.0  # true peaks: meters differ a little, and a codec adds its own overshoot
SOUNDING_SHARE = 0.01  # of the vocal's active RMS


def mix_path(vocal: Path) -> Path:
    return vocal.with_name(f"{vocal.stem}.mix{vocal.suffix}")


def key_change(shift: float) -> float:
    """The least semitones that put a backing track in the key of a vocal that was shifted."""
    return math.remainder(shift, 12) * changes_key(shift)


def changes_key(shift: float) -> bool:
    return abs(math.remainder(shift, 12)) > 0.01


def write_audio_mix(
    path: Path,
    vocal: AudioMeta,
    backing: AudioMeta | None,
    comment: str,
    gain_db: float = 0.0,
    reverb: float = 0.0,
    semitones: float = 0.0,
    start: Fraction | None = None,
) -> None:
    """Stereo, at the backing's rate and length, and limited. The backing is moved by `semitones`."""
    rate = (backing or vocal).source.sample_rate
    length, sung = _length(vocal, backing, rate, bool(reverb)), vocal.mono(rate, 10 ** (gain_db / 20))
    parts = [with_reverb(sung, rate, reverb) if reverb else (stereo(block[:, None]) for block in sung)]
    if backing:
        played = (stereo(block) for block in backing.source.blocks())
        parts.append(transposed(played, rate, backing.samples, semitones) if semitones else played)

    def spooled(*streams: Blocks) -> SpooledSource:
        sums = (
            np.sum(blocks, 0) for blocks in zip(*(BlockReader(each).until(length) for each in streams), strict=True)
        )
        return SpooledSource(sums, str(path), rate, nearest_folder(path))

    mix, ceiling, trim = spooled(*parts), 10 ** ((LOSSY_CEILING_DB if is_lossy(path) else CEILING_DB) / 20), 1.0
    if true_peak(mix.blocks(), rate) > ceiling:
        mix = spooled(true_peak_limited(mix.blocks(), rate, ceiling))
        trim = min(ceiling / true_peak(mix.blocks(), rate), 1)
    write_audio(path, (trim * block for block in mix.blocks()), rate, comment, start)


def _length(vocal: AudioMeta, backing: AudioMeta | None, rate: int, has_reverb: bool) -> int:
    """The backing's, unless that would cut the singing off."""
    if not backing:
        return vocal.samples + round(TAIL_SECONDS * rate) * has_reverb
    sounding = np.flatnonzero(vocal.levels > SOUNDING_SHARE * vocal.active_rms).max(initial=0)
    if sounding * vocal.frame_samples / vocal.source.sample_rate <= backing.seconds:
        return backing.samples
    log.warning(f"The singing goes on after the backing track ends, at {backing.seconds:.1f} s, and so does the mix.")
    return vocal.length_at(rate)

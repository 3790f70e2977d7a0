"""Laying the converted vocals over their backing track."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from melisma.audio.meta import AudioMeta, scan_audio
from melisma.audio.reading import Source
from melisma.audio.spool import SpooledSource
from melisma.audio.writing import is_lossy, write_audio
from melisma.dsp.blocks import Blocks, resampled, stereo, summed
from melisma.dsp.dynamics import true_peak, true_peak_limited
from melisma.io.console import Notice, warn
from melisma.io.paths import nearest_folder
from melisma.music.effects import TAIL_SECONDS, transposed, with_reverb

CEILING_DB, LOSSY_CEILING_DB = -1.05, -2.0  # true peaks: meters differ a little, and a codec adds its own overshoot
SOUNDING_SHARE = 0.01  # of the vocal's active RMS
PART_DB, ALL_PARTS_DB = -6.0, -3.0  # against the lead: each part at most, and all together
HARMONY_PANS, DOUBLE_PANS, ODD_PAN = (0.55, 0.75), (0.9, 0.65), 0.35


@dataclass(frozen=True)
class Stem:
    audio: Source  # mono
    gain_db: float = 0.0
    pan: float = 0.0  # from -1, the left, to 1

    def panned(self) -> Blocks:
        """At one power wherever it lies. In the middle, each side has it whole."""
        angle = (self.pan + 1) * math.pi / 4
        gains = (math.sqrt(2) * 10 ** (self.gain_db / 20) * np.array([math.cos(angle), math.sin(angle)])).astype("f")
        return (block * gains for block in self.audio.blocks())


def beside(vocal: Path, name: str) -> Path:
    return vocal.with_name(f"{vocal.stem}.{name}{vocal.suffix}")


def mix_path(vocal: Path) -> Path:
    return beside(vocal, "mix")


def placements(harmonies: int, doubles: int) -> list[tuple[float, float]]:
    """The gain in dB and the pan of the lead, of each harmony and of each double. They take the sides in turn."""
    widths = [HARMONY_PANS[n // 2 % 2] for n in range(harmonies)] + [DOUBLE_PANS[n // 2 % 2] for n in range(doubles)]
    gain_db = min(PART_DB, ALL_PARTS_DB - 10 * math.log10(len(widths) or 1))
    if len(widths) % 2:  # the one without a partner would tip the mix
        widths[-1] = ODD_PAN
    return [(0.0, 0.0), *((gain_db, width * (-1) ** (n + 1)) for n, width in enumerate(widths))]


def key_change(shift: float) -> float:
    """The least semitones that put a backing track in the key of a vocal that was shifted."""
    return math.remainder(shift, 12) * changes_key(shift)


def changes_key(shift: float) -> bool:
    return abs(math.remainder(shift, 12)) > 0.01


def write_audio_mix(
    path: Path,
    stems: Sequence[Stem],
    backing: AudioMeta | None,
    comment: str,
    reverb: float = 0.0,
    semitones: float = 0.0,
    start: Fraction | None = None,
    staged: Path | None = None,
) -> list[Notice]:
    """Stereo, at the stems' rate and the backing's length, and limited. The lead comes first.

    The backing is moved by `semitones`. The rest is as for `write_audio`.
    """
    lead, rate = scan_audio(stems[0].audio), stems[0].audio.sample_rate
    length, sung = _length(lead, backing, bool(reverb)), summed((stem.panned() for stem in stems), lead.samples)
    parts = [with_reverb(sung, rate, reverb) if reverb else sung]
    if backing:
        played = resampled(map(stereo, backing.source.blocks()), backing.source.sample_rate, rate, 2)
        parts.append(transposed(played, rate, backing.length_at(rate), semitones) if semitones else played)

    def spooled(*streams: Blocks) -> SpooledSource:
        return SpooledSource(summed(streams, length), str(path), rate, nearest_folder(path))

    mix, ceiling, trim = spooled(*parts), 10 ** ((LOSSY_CEILING_DB if is_lossy(path) else CEILING_DB) / 20), 1.0
    if true_peak(mix.blocks(), rate) > ceiling:
        mix = spooled(true_peak_limited(mix.blocks(), rate, ceiling))
        trim = min(ceiling / true_peak(mix.blocks(), rate), 1)
    warnings = write_audio(path, (trim * block for block in mix.blocks()), rate, comment, start, staged)
    if backing and length != backing.length_at(rate):
        words = f"The singing goes on after the backing track ends, at {backing.seconds:.1f} s, and so does the mix."
        warnings.append(warn("short backing", words))
    return warnings


def _length(vocal: AudioMeta, backing: AudioMeta | None, has_reverb: bool) -> int:
    """The backing's, unless that would cut the singing off."""
    rate = vocal.source.sample_rate
    if not backing:
        return vocal.samples + round(TAIL_SECONDS * rate) * has_reverb
    sounding = np.flatnonzero(vocal.levels > SOUNDING_SHARE * vocal.active_rms).max(initial=0)
    return backing.length_at(rate) if sounding * vocal.frame_samples / rate <= backing.seconds else vocal.samples

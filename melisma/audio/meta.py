"""A first pass over a recording: is it whole, how loud is it, and how do its channels become one voice?"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from melisma.audio.duets import duet_weights, pan_histogram
from melisma.audio.limits import check_limits
from melisma.audio.reading import Source
from melisma.audio.spool import SpooledSource
from melisma.dsp.blocks import Blocks, prefetched, regrouped, resampled
from melisma.dsp.downmix import solo_weights
from melisma.dsp.filters import high_passed
from melisma.dsp.levels import RUMBLE_HZ, active_rms
from melisma.dsp.levels import SILENT_RMS as SILENT_RMS
from melisma.errors import AudioError

FRAME_SECONDS = 0.02
MAX_PEAK = 1e12  # a float file may be scaled like integers, but above this it is garbage
PAN_FRAMES = 4  # in a spectrum that is fine enough to part two singers' harmonics


@dataclass(frozen=True)
class AudioMeta:
    """What one pass over a recording found, and the ways to read it as one channel."""

    source: Source
    samples: int
    weights: np.ndarray  # [channels] the downmix
    offset: float  # the downmix's DC
    levels: np.ndarray  # the downmix's RMS in frames of `frame_samples`
    frame_samples: int
    clipped_share: float  # of samples that sit in a flat run at the peak
    digest: str  # of the decoded samples
    is_duet: bool = False  # two singers are panned apart
    peak: float = 0.0  # of any channel

    @property
    def seconds(self) -> float:
        return self.samples / self.source.sample_rate

    @property
    def active_rms(self) -> float:
        return active_rms(self.levels)

    def gain_to(self, level: float | None) -> float:
        return level / active if level and (active := self.active_rms) else 1.0

    def length_at(self, rate: int) -> int:
        return -(-self.samples * rate // self.source.sample_rate)

    def mono(self, rate: int | None = None, gain: float = 1.0) -> Blocks:
        """Read the recording again as one channel, resampled once."""
        blocks = ((np.einsum("tc,c->t", block, self.weights) - self.offset) * gain for block in self.source.blocks())
        return resampled(blocks, self.source.sample_rate, rate or self.source.sample_rate)

    def levelled(self, rate: int, level: float | None) -> Blocks:
        """As a model gets it: at an active RMS of `level` and without rumble, or untouched if `level` is None."""
        blocks = self.mono(rate, self.gain_to(level))
        return high_passed(blocks, rate, RUMBLE_HZ) if level else blocks


def scan_and_keep(source: Source, folder: Path | None = None) -> AudioMeta:
    """Scan a recording, and keep what was decoded in a temporary file in `folder`, which all later reads use."""
    kept = SpooledSource((), source.name, source.sample_rate, folder)
    return replace(scan_audio(source, kept.append), source=kept)


def scan_audio(source: Source, keep: Callable[[np.ndarray], None] = lambda block: None) -> AudioMeta:
    """Decode all of `source`, and note a few numbers for each 20 ms."""
    frame = round(source.sample_rate * FRAME_SECONDS)
    digest = hashlib.sha256(str(source.sample_rate).encode())
    samples, clipped, peak = 0, 0, 0.0
    powers: list[np.ndarray] = []
    sums, products, pans = np.zeros(1), np.zeros(1), np.zeros(1)
    for block in regrouped(prefetched(source.blocks()), 100 * frame):
        samples += len(block)
        check_limits(source.name, source.sample_rate, block.shape[1], samples / source.sample_rate)
        block_peak = float(np.abs(block).max())
        if not block_peak < MAX_PEAK:
            raise AudioError(source.name, "it holds NaN or infinite samples; export it again")
        keep(block)
        digest.update(np.ascontiguousarray(block).data)
        clipped = 0 if block_peak > 1.01 * peak else clipped
        peak = max(peak, block_peak)
        clipped += _flat_tops(block, peak)
        channels = block.T.astype(np.float64, order="C")
        sums, products = sums + channels.sum(1), products + np.einsum("it,jt->ij", channels, channels)
        framed = np.pad(channels, [(0, 0), (0, -len(block) % frame)], "symmetric").reshape(len(channels), -1, frame)
        powers.append(framed.var(2).T.astype(np.float32))
        if len(channels) == 2:
            pans = pans + pan_histogram(block, PAN_FRAMES * frame, source.sample_rate)
    if not samples:
        raise AudioError(source.name, "it holds no samples")
    power, means = np.concatenate(powers), sums / samples
    duet = duet_weights(pans) if pans.any() else None
    weights = solo_weights(products / samples - np.outer(means, means), power) if duet is None else duet
    levels = (np.sqrt(power) * np.abs(weights)).sum(1)
    offset = float(means @ weights)
    is_dc = abs(offset) > 1e-3 and samples > source.sample_rate // 2  # a short sound has a mean of its own
    return AudioMeta(
        source,
        samples,
        weights,
        offset * is_dc,
        levels,
        frame,
        clipped / samples,
        digest.hexdigest(),
        duet is not None,
        peak,
    )


def _flat_tops(block: np.ndarray, peak: float) -> int:
    """Samples equal to both neighbours at the peak. The crest of a low note, finely sampled, still curves."""
    top = np.abs(block[1:-1]) > 0.99 * peak
    flat = (block[1:-1] == block[:-2]) & (block[1:-1] == block[2:])
    return int((top & flat).any(1).sum()) if peak > 0.05 else 0

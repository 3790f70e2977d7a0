"""Cutting a recording into phrases short enough to encode, without its long rests."""

from collections.abc import Iterator

import numpy as np

from melisma.audio.meta import FRAME_SECONDS, AudioMeta
from melisma.config import MelConfig
from melisma.dsp.blocks import true_runs
from melisma.dsp.levels import SILENT_RMS

# A rest lies this far below the singing: further in a quiet room, so that soft breaths stay out of it.
QUIET_ROOM_DB, NOISY_ROOM_DB = -45.0, -28.0
LEAD_SECONDS = 0.5  # kept before each phrase, for a breath too soft to detect
TAIL_SECONDS = 0.25
MIN_SECONDS = 0.2


def find_slices(meta: AudioMeta, mel: MelConfig, max_seconds: float) -> list[tuple[int, int]]:
    """The first and past-the-last mel frame of each slice, in order."""
    levels, active = meta.levels, meta.active_rms
    room = 2 * float(np.percentile(levels, 5))
    threshold = np.clip(room, active * 10 ** (QUIET_ROOM_DB / 20), active * 10 ** (NOISY_ROOM_DB / 20))
    lead, tail = round(LEAD_SECONDS / FRAME_SECONDS), round(TAIL_SECONDS / FRAME_SECONDS)
    kept = np.convolve(levels > max(threshold, SILENT_RMS), np.ones(lead + 1 + tail))[lead:][: len(levels)] > 0
    to_frames = meta.frame_samples / meta.source.sample_rate * mel.frame_rate
    last_frame = meta.length_at(mel.sample_rate) // mel.hop
    slices = [
        (round(start * to_frames), min(round(stop * to_frames), last_frame))
        for phrase in true_runs(kept)
        for start, stop in cut_at_quietest(levels, *phrase, round(max_seconds / FRAME_SECONDS))
    ]
    return [(start, stop) for start, stop in slices if stop - start >= MIN_SECONDS * mel.frame_rate]


def cut_at_quietest(levels: np.ndarray, start: int, stop: int, longest: int) -> Iterator[tuple[int, int]]:
    """Cut at the quietest moments, leaving no piece under a third of `longest`."""
    while stop - start > longest:
        first, last = start + longest // 3, min(start + longest, stop - longest // 3)
        cut = first + int(np.argmin(levels[first:last]))
        yield start, cut
        start = cut
    yield start, stop

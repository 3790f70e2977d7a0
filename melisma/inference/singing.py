"""Running the chain over a song, once for each take of each of its parts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from melisma.audio.spool import SpooledSource
from melisma.dsp.blocks import BlockReader, Blocks, resampled, summed, true_runs
from melisma.dsp.delay import delayed
from melisma.dsp.dynamics import limited
from melisma.dsp.filters import running_max
from melisma.features.extractor import FeatureExtractor
from melisma.inference.analysis import FIRST_PASS_SHARE, Progress, Song
from melisma.inference.chain import Block, Chain, Map, RumbleStage, Timing
from melisma.inference.planning import Plan, Take
from melisma.inference.stages import StoredContentStage, content_stage, conversion_chain
from melisma.io.workers import side_by_side

VOCAL_CEILING = 0.99
RUN_UP_SECONDS = 1.5  # that a singer sings unheard before coming in, and after dropping out
TAKE_STAGES = 3  # that work in windows, beside a `RoomStage` and the content's


class Performance:
    """A plan's parts as audio. However many there are, the speech encoder hears the song once."""

    def __init__(
        self,
        plan: Plan,
        extractor: FeatureExtractor,
        timing: Timing,
        rate: int,
        workers: int,
        progress: Progress,
        scratch: Path | None = None,
    ) -> None:
        """`rate` is the highest at which they will be heard."""
        self.plan, self.song, self.extractor, self.timing = plan, plan.song, extractor, timing
        self._rate, self._scratch, takes = rate, scratch, [take for part in plan.parts.values() for take in part]
        self._shares_content = len(takes) > 1  # a single take is the lead, from end to end
        frames = sum((TAKE_STAGES + bool(t.performer.model.dryer)) * (b - a) for t in takes for a, b in self._spans(t))
        self._run = windows_at_once(workers, len(self.song.melody) + frames, progress)

    def part(self, name: str) -> Blocks:
        """Mono, at the mel's rate."""
        return summed(map(self._take, self.plan.parts[name]), len(self.song.melody) * self.timing.mel.hop)

    def at_rate(self, blocks: Iterable[np.ndarray], rate: int) -> Blocks:
        """A part with the song's length, which peaks above full scale only if the song does."""
        audio = with_songs_length(blocks, self.song, rate)
        return limited(audio, rate, VOCAL_CEILING) if self.song.meta.peak <= 1 else audio

    @cached_property
    def _content(self) -> SpooledSource:
        chain = Chain(
            self.timing, [RumbleStage(self.timing.mel)], [content_stage(self.extractor, self.timing, self._run)]
        )
        return SpooledSource(chain.over(self.song.block(), self.song.audio()), "content", 0, self._scratch)

    def _spans(self, take: Take) -> list[tuple[int, int]]:
        return true_runs(running_max(take.gain > 0, 2 * round(RUN_UP_SECONDS * self.timing.mel.frame_rate) + 1))

    def _take(self, take: Take) -> Blocks:
        def reader(blocks: Blocks, rows_per_frame: int) -> BlockReader:
            return BlockReader(blocks if take.delay is None else delayed(blocks, take.delay, rows_per_frame))

        mel, song, done = self.timing.mel, take.block, 0
        audio, shifts = (
            reader(self.song.audio(), mel.hop),
            song.excitation != "pulses" and bool((song.ratio != 1).any()),
        )
        stored = StoredContentStage(reader(self._content.blocks(), 1)) if self._shares_content else None
        for start, stop in self._spans(take):
            yield from BlockReader([]).until(start * mel.hop, done)
            # Singers who hand over on one note then have their pulses together, and do not cancel.
            cycles, done = float(song.pitch[:start].sum(dtype=float) / mel.frame_rate % 1), start * mel.hop
            heard = stored or content_stage(self.extractor, self.timing, self._run)
            chain = conversion_chain(
                self.extractor, heard, take.performer, self._rate, self.timing, shifts, self._run, cycles
            )
            sung = chain.over(song.cut(start, stop), audio.until(stop * mel.hop, done))
            for block in BlockReader(sung).until((stop - start) * mel.hop):  # short blocks, so that a copy costs little
                yield block * _at_samples(take.gain, done, len(block), mel.hop)
                done += len(block)


def _at_samples(curve: np.ndarray, start: int, count: int, hop: int) -> np.ndarray | np.float32:
    frames = np.arange(max(start // hop - 1, 0), min((start + count) // hop + 1, len(curve)))
    if not np.ptp(curve[frames]):
        return np.float32(curve[frames[0]])
    return np.interp(np.arange(start, start + count), (frames + 0.5) * hop - 0.5, curve[frames]).astype(np.float32)


def with_songs_length(blocks: Iterable[np.ndarray], song: Song, rate: int) -> Blocks:
    """From the mel's rate to `rate`."""
    return BlockReader(resampled(blocks, song.config.mel.sample_rate, rate)).until(song.meta.length_at(rate))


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

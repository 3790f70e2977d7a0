"""Running the chain over a song, once for each take of each of its parts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from melisma.audio.spool import SpooledSource
from melisma.dsp.blocks import BlockReader, Blocks, at_samples, resampled, summed, true_runs
from melisma.dsp.delay import delayed
from melisma.dsp.dynamics import limited
from melisma.dsp.filters import running_max
from melisma.features.extractor import FeatureExtractor
from melisma.inference.analysis import FIRST_PASS_SHARE, Progress, Song
from melisma.inference.chain import Block, Chain, Map, RumbleStage, Timing
from melisma.inference.planning import Plan, Take
from melisma.inference.stages import ContentStage, StoredContentStage, conversion_chain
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
        self._advance = counter(len(self.song.melody) + frames, progress)
        self._run = windows_at_once(workers, self._advance)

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
            self.timing, [RumbleStage(self.timing.mel)], [ContentStage(self.extractor, self.timing, self._run)]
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
            span, source = song.cut(start, stop), audio.until(stop * mel.hop, done)
            if (request := take.performer.request).settings.is_live:
                step = take.performer.compiler().step(request, song.excitation)
                sung = step.over(span, source, lambda frames: self._advance((TAKE_STAGES + 1) * frames))
            else:
                heard = stored or ContentStage(self.extractor, self.timing, self._run)
                chain = conversion_chain(
                    self.extractor, heard, take.performer, self._rate, self.timing, shifts, self._run, cycles
                )
                sung = chain.over(span, source)
            for block in filter(len, sung):
                yield block * _gain_at(take.gain, done, len(block), mel.hop)
                done += len(block)


def _gain_at(curve: np.ndarray, start: int, count: int, hop: int) -> np.ndarray | np.float32:
    frames = np.arange(max(start // hop - 1, 0), min((start + count) // hop + 1, len(curve)))
    if not np.ptp(curve[frames]):
        return np.float32(curve[frames[0]])
    return at_samples(curve[frames], hop).ravel()[start - frames[0] * hop :][:count]


def with_songs_length(blocks: Iterable[np.ndarray], song: Song, rate: int) -> Blocks:
    """From the mel's rate to `rate`."""
    return BlockReader(resampled(blocks, song.config.mel.sample_rate, rate)).until(song.meta.length_at(rate))


def counter(frames: int, progress: Progress) -> Callable[[int], None]:
    """It is told of frames as a stage finishes them. All the stages together have `frames`."""
    done = 0

    def advance(more: int) -> None:
        nonlocal done
        done += more
        progress(FIRST_PASS_SHARE + (1 - FIRST_PASS_SHARE) * min(done / frames, 1))

    return advance


def windows_at_once(workers: int, advance: Callable[[int], None]) -> Map:
    """Works on several windows at once, which changes only the last bits."""

    def run(process: Callable[[Block], np.ndarray], windows: Sequence[Block]) -> Iterator[np.ndarray]:
        jobs = (partial(process, window) for window in windows)
        for window, made in zip(windows, side_by_side(jobs, min(len(windows), workers)), strict=True):
            advance(len(window))
            yield made

    return run

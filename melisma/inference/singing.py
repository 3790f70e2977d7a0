"""Rendering a song, once for each take of each of its parts."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from melisma.audio.spool import SpooledSource
from melisma.dsp.blocks import BlockReader, Blocks, resampled, summed, true_runs, with_gain
from melisma.dsp.delay import delayed
from melisma.dsp.dynamics import limited
from melisma.dsp.filters import running_max
from melisma.features.extractor import FeatureExtractor
from melisma.inference.analysis import FIRST_PASS_SHARE, AnalysedSong, Progress
from melisma.inference.frames import Frames
from melisma.inference.planning import PartTake, Plan
from melisma.inference.renderer import MODEL_CONTEXT_SECONDS, Renderer, Target
from melisma.inference.windows import FileAnalyser, WindowJob, Windows
from melisma.models.svc.generator import MelGenerator

VOCAL_CEILING = 0.99
RUN_UP_SECONDS = 1.5  # that a singer sings unheard before coming in, and after dropping out

# Sings a stretch of a take as a stream would, from its audio, and tells of the frames that are done.
Streamer = Callable[[AnalysedSong, PartTake, range, Blocks, Callable[[int], None]], Blocks]


class Performance:
    """A plan's parts as audio. However many there are, the speech encoder hears the song once."""

    def __init__(
        self,
        plan: Plan,
        extractor: FeatureExtractor,
        workers: int,
        progress: Progress,
        scratch: Path | None = None,
        streamer: Streamer | None = None,
    ) -> None:
        self.plan, self.song, self.extractor, self.mel = plan, plan.song, extractor, plan.song.config.mel
        self._scratch, self._streamer = scratch, streamer
        takes = [take for part in plan.parts.values() for take in part]
        frames = sum(len(span) for take in takes for span in self._spans(take))
        self._windows = Windows(self.mel, workers, counter(frames + len(self.song.melody) * (not streamer), progress))

    def part(self, name: str) -> Blocks:
        """Mono, at the mel's rate."""
        return summed(map(self._sing, self.plan.parts[name]), len(self.song.melody) * self.mel.hop)

    def at_rate(self, blocks: Iterable[np.ndarray], rate: int) -> Blocks:
        """A part with the song's length, which peaks above full scale only if the song does."""
        audio = with_songs_length(blocks, self.song, rate)
        return limited(audio, rate, VOCAL_CEILING) if self.song.meta.peak <= 1 else audio

    @cached_property
    def _content(self) -> SpooledSource:
        song, hop, reader = self.song, self.mel.hop, BlockReader(self.song.levelled())

        def job(start: int, stop: int) -> WindowJob:
            audio = reader.read(start * hop, stop * hop)
            return lambda: self.extractor.content(audio).cpu().numpy()

        context = round(MODEL_CONTEXT_SECONDS * self.mel.frame_rate)
        return SpooledSource(self._windows(job, 0, len(song.melody), context, False), "content", 0, self._scratch)

    def _spans(self, take: PartTake) -> list[range]:
        is_heard = running_max(take.gain > 0, 2 * round(RUN_UP_SECONDS * self.mel.frame_rate) + 1)
        return [range(*ends) for ends in true_runs(is_heard)]

    def _sing(self, take: PartTake) -> Blocks:
        def late(blocks: Blocks, rows_per_frame: int) -> Blocks:
            return blocks if take.delay is None else delayed(blocks, take.delay, rows_per_frame)

        song, request, hop, done = self.song, take.request, self.mel.hop, 0
        audio = late(song.audio(), hop)
        if self._streamer:
            reader = BlockReader(audio)
        else:
            generator = MelGenerator(request.model, request.sampling)
            synthesiser = request.synthesisers[take.excitation]
            renderer = Renderer(song.config, generator, synthesiser, request.diction).to(self.extractor.device)
            content = late(self._content.blocks(), 1)
            analyser = FileAnalyser(song, take.curves, request.settings, renderer.transform, audio, content)
        for span in self._spans(take):
            yield from BlockReader([]).until(span.start * hop, done)
            done = span.start * hop
            if self._streamer:
                sung = self._streamer(song, take, span, reader.until(span.stop * hop, done), self._windows.advance)
            else:
                sung = render_span(renderer, request.target, analyser, span, self._windows)
            yield from with_gain(sung, take.gain, hop, done)
            done = span.stop * hop


def render_span(
    renderer: Renderer, target: Target | None, analyser: FileAnalyser, span: range, windows: Windows
) -> Blocks:
    """Pulses and noise go by their place in the song, so two windows agree where they overlap."""

    def render(frames: Callable[[], Frames]) -> np.ndarray:
        return renderer(frames(), target).view(-1, windows.mel.hop).cpu().numpy()

    def job(start: int, stop: int) -> WindowJob:
        return partial(render, analyser.read(start, stop))

    return windows(job, span.start, span.stop, renderer.context_frames, True)


def with_songs_length(blocks: Iterable[np.ndarray], song: AnalysedSong, rate: int) -> Blocks:
    """From the mel's rate to `rate`."""
    return BlockReader(resampled(blocks, song.config.mel.sample_rate, rate)).until(song.meta.length_at(rate))


def counter(frames: int, progress: Progress) -> Callable[[int], None]:
    """It is told of frames as they are done. All the passes together have `frames`."""
    done = 0

    def advance(more: int) -> None:
        nonlocal done
        done += more
        progress(FIRST_PASS_SHARE + (1 - FIRST_PASS_SHARE) * min(done / frames, 1))

    return advance

"""Rendering a song, once for each take of each of its parts."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from melisma.dsp.blocks import BlockReader, Blocks, resampled, summed, true_runs, with_additions, with_gain
from melisma.dsp.delay import delayed
from melisma.dsp.dynamics import limited
from melisma.dsp.filters import running_max
from melisma.features.extractor import FeatureExtractor
from melisma.inference.analysis import FIRST_PASS_SHARE, AnalysedSong, Progress
from melisma.inference.frames import Frames
from melisma.inference.groundwork import Groundwork
from melisma.inference.planning import RUN_UP_SECONDS, Plan
from melisma.inference.renderer import MODEL_CONTEXT_SECONDS, Renderer, Target
from melisma.inference.takes import PartTake
from melisma.inference.windows import FileAnalyser, WindowJob, Windows
from melisma.models.svc.generator import MelGenerator

VOCAL_CEILING = 0.99
READ_FRAMES = 256  # at once, since a frame of content is hundreds of values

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
        groundwork: Groundwork,
        streamer: Streamer | None = None,
    ) -> None:
        self.plan, self.song, self.extractor, self.mel = plan, plan.song, extractor, plan.song.config.mel
        self._groundwork, self._streamer = groundwork, streamer
        takes = [take for name, part in plan.parts.items() for take in part.takes if name not in groundwork]
        takes += [take for part in plan.parts.values() for take in part.retakes if take.identity not in groundwork]
        frames = sum(len(span) for take in takes for span in self._spans(take))
        frames += len(self.song.melody) * (not streamer and "content" not in groundwork)
        self._windows = Windows(self.mel, workers, counter(frames, progress))

    def first_take(self, name: str) -> Blocks:
        """A part without its retakes. It is mono, at the mel's rate."""
        takes, length = self.plan.parts[name].takes, len(self.song.melody) * self.mel.hop
        return (block[:, 0] for block in self._groundwork.spooled(name, lambda: summed(map(self._sing, takes), length)))

    def part(self, name: str) -> Blocks:
        """The same with them. Beyond their handovers, it has the same samples."""
        part, hop, sung = self.plan.parts[name], self.mel.hop, self.first_take(name)
        if not part.retakes:
            return sung
        retakes = sorted(part.retakes, key=lambda take: take.curves.start)
        additions = [(take.curves.start * hop, self._retake(take)) for take in retakes]
        return with_additions(with_gain(sung, np.clip(1 - part.replaced, 0, 1), hop), additions)

    def at_rate(self, blocks: Iterable[np.ndarray], rate: int) -> Blocks:
        """A part with the song's length, which peaks above full scale only if the song does."""
        audio = with_songs_length(blocks, self.song, rate)
        return limited(audio, rate, VOCAL_CEILING) if self.song.meta.peak <= 1 else audio

    def _retake(self, take: PartTake) -> Blocks:
        if not self._groundwork.is_reused:
            return self._sing(take)
        return (block[:, 0] for block in self._groundwork.spooled(take.identity, partial(self._sing, take)))

    def _content(self) -> Blocks:
        song, hop, reader = self.song, self.mel.hop, BlockReader(self.song.levelled())

        def job(start: int, stop: int) -> WindowJob:
            audio = reader.read(start * hop, stop * hop)
            return lambda: self.extractor.content(audio).cpu().numpy()

        return self._windows(job, len(song.melody), round(MODEL_CONTEXT_SECONDS * self.mel.frame_rate), False)

    def _spans(self, take: PartTake) -> list[range]:
        """A file's windows lie where they would for the whole song, so that no label changes another's samples."""
        if not self._streamer:
            return [range(len(take.gain))]
        is_heard = running_max(take.gain > 0, 2 * round(RUN_UP_SECONDS * self.mel.frame_rate) + 1)
        return [range(*ends) for ends in true_runs(is_heard)]

    def _sing(self, take: PartTake) -> Blocks:
        """From where its curves start."""

        def own(blocks: Blocks, rows_per_frame: int) -> Blocks:
            frames = take.curves.frames
            stop, start, rows = (each * rows_per_frame for each in (frames.stop, frames.start, READ_FRAMES))
            blocks = BlockReader(blocks).until(stop, start, rows)
            return blocks if take.delay is None else delayed(blocks, take.delay, rows_per_frame)

        song, request, hop, done = self.song, take.request, self.mel.hop, 0
        audio = own(song.audio(), hop)
        if self._streamer:
            reader = BlockReader(audio)
        else:
            generator = MelGenerator(request.model, request.sampling)
            synthesiser = request.synthesisers[take.excitation]
            renderer = Renderer(song.config, generator, synthesiser, request.diction).to(self.extractor.device)
            content = own(self._groundwork.spooled("content", self._content), 1)
            analyser = FileAnalyser(song, take.curves, request.settings, renderer.transform, audio, content)
        for span in self._spans(take):
            yield from BlockReader([]).until(span.start * hop, done)
            done = span.start * hop
            if self._streamer:
                sung = self._streamer(song, take, span, reader.until(span.stop * hop, done), self._windows.advance)
            else:
                sung = render_span(renderer, request.target, analyser, take.gain > 0, self._windows)
            yield from with_gain(sung, take.gain, hop, done)
            done = span.stop * hop


def render_span(
    renderer: Renderer, target: Target | None, analyser: FileAnalyser, is_heard: np.ndarray, windows: Windows
) -> Blocks:
    """Pulses and noise go by their place in the song, so two windows agree where they overlap.

    A window in which no frame `is_heard` [T] is silent.
    """

    def render(frames: Callable[[], Frames]) -> np.ndarray:
        return renderer(frames(), target).view(-1, windows.mel.hop).cpu().numpy()

    def job(start: int, stop: int) -> WindowJob:
        if not is_heard[start:stop].any():
            return partial(np.zeros, (stop - start, windows.mel.hop), np.float32)
        return partial(render, analyser.read(start, stop))

    return windows(job, len(is_heard), renderer.context_frames, True)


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

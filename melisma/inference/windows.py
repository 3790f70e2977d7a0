"""A file's analyser: an analysed song as frames, window by window."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import MelConfig
from melisma.config.conversion import Settings
from melisma.dsp.blocks import BlockReader, Blocks, Span, crossfade, spans_over
from melisma.dsp.mel import MelTransform
from melisma.dsp.pulse import phases_of
from melisma.dsp.seeds import SeedUse, noise_at
from melisma.inference.analysis import AnalysedSong
from melisma.inference.frames import Frames, NoiseLoop, rumble_filter
from melisma.io.devices import upload
from melisma.io.workers import side_by_side
from melisma.models.vocoders.interface import Position

WINDOW_SECONDS = 12.0  # with its context, about as long as the slices that a voice is trained on
FADE_FRAMES = 8

WindowJob = Callable[[], np.ndarray]  # gives a row for each frame of its window


@dataclass(frozen=True)
class Curves:
    """[T] each, over the whole song or from one of its frames on."""

    source: Melody
    pitch: Tensor  # Hz, to sing
    rest: Tensor
    start: int = 0
    phases: Tensor = field(default_factory=lambda: torch.zeros(2))  # the cycles of both pitches before that frame

    @property
    def frames(self) -> slice:
        return slice(self.start, self.start + len(self.pitch))


class FileAnalyser:
    """Cuts `Frames` from an analysed song. The windows are asked for in their order, since the audio is read once.

    Its audio, its content and its windows all count from where the curves start.
    """

    def __init__(
        self,
        song: AnalysedSong,
        curves: Curves,
        settings: Settings,
        transform: MelTransform,
        audio: Iterable[np.ndarray],
        content: Iterable[np.ndarray],
    ) -> None:
        self._song, self._curves, self._seed, self._transform = song, curves, settings.seed, transform
        self._audio = BlockReader(itertools.chain([np.zeros(transform.padding, np.float32)], audio))
        self._content, self._noise = BlockReader(content), NoiseLoop(transform, settings.seed)
        both = torch.stack([curves.source.pitch, curves.pitch])
        self._phases = (curves.phases[:, None] + phases_of(both, transform.config)) % 1
        self._without_rumble = upload(rumble_filter(song.config), transform.window.device)
        self._is_moved = not curves.pitch.equal(curves.source.pitch)
        gate_dbfs = song.profile.gate_dbfs if settings.gate == "auto" else settings.gate
        self._gate_rms = 0.0 if gate_dbfs is None else 10 ** (float(gate_dbfs) / 20)

    def read(self, start: int, stop: int) -> Callable[[], Frames]:
        """What it returns may be called in another thread."""
        mel = self._transform.config
        audio = self._audio.read(start * mel.hop, (stop - 1) * mel.hop + mel.fft_size)
        return partial(self._frames, start, stop, audio, self._content.read(start, stop))

    def _frames(self, start: int, stop: int, samples: np.ndarray, content: np.ndarray) -> Frames:
        device, bands, curves = self._transform.window.device, self._transform.config.bands, self._curves

        def cut(curve: Tensor) -> Tensor:
            return upload(curve[start:stop], device)

        audio = upload(torch.tensor(samples, dtype=torch.float32), device)
        place = curves.start + start
        hiss, draws = self._noise(place + torch.arange(stop - start, device=device))
        noise = torch.from_numpy(noise_at(self._seed, SeedUse.SAMPLING, place * bands, (stop - start) * bands))
        return Frames(
            audio=audio,
            spectrum=self._transform.spectrum(audio) * self._without_rumble,
            bandwidth_hz=torch.full((1,), self._song.profile.bandwidth_hz, device=device),
            content=upload(torch.tensor(content), device),
            wetness=None,
            source_pitch=cut(curves.source.pitch) if self._is_moved else None,
            pitch=cut(curves.pitch),
            phases=upload(self._phases[:, start], device),
            voiced=cut(curves.source.voiced),
            rest=cut(curves.rest),
            singing_rms=cut(torch.from_numpy(self._song.singing_rms[curves.frames])),
            gate_rms=torch.full((stop - start,), self._gate_rms, device=device),
            hiss=hiss,
            draws=draws,
            noise=upload(noise.view(-1, bands), device),
            position=Position(place, float(self._phases[1, start]), self._seed),
        )


@dataclass(frozen=True)
class Windows:
    """Works through a stretch of a song in windows that overlap, several at once, which changes only the last bits."""

    mel: MelConfig
    workers: int
    advance: Callable[[int], None]  # is told of the frames that are done

    def __call__(self, job: Callable[[int, int], WindowJob], frames: int, context: int, is_audio: bool) -> Blocks:
        """`job` is given each window's first frame and its end, in their order, with that `context` on either side."""
        count = -(-frames // round(WINDOW_SECONDS * self.mel.frame_rate))
        count += count % 2 * (count > 1)  # so that two workers finish together
        spans = spans_over(frames, -(-frames // count), context + FADE_FRAMES)
        jobs = (job(span.first, span.last) for span in spans)
        made = self._counted(spans, side_by_side(jobs, min(len(spans), self.workers)))
        return (rows.ravel() if is_audio else rows for rows in crossfade(spans, made, FADE_FRAMES, is_audio))

    def _counted(self, spans: list[Span], parts: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        for span, part in zip(spans, parts, strict=True):
            self.advance(span.stop - span.start)
            yield part

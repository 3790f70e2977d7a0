"""Prepared recordings, and reading their slices back."""

import itertools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch

from melisma.audio.melody import Melody
from melisma.config import MelConfig
from melisma.data import analysis
from melisma.data.analysis import Summary
from melisma.data.augmentation import Augmentation
from melisma.data.discovery import Recording
from melisma.errors import MelismaError
from melisma.features.extractor import FeatureExtractor
from melisma.features.pitch import continuous
from melisma.io.workers import side_by_side
from melisma.modules.inputs import PADDING_PITCH_HZ, Features

FRAMES = "frames.bin"
SLICES_AT_ONCE = 4


def frame_row(bands: int, content_width: int) -> np.dtype:
    """How the fields of `Features` are stored for one frame. The target keeps its precision; inputs need less."""
    wide = [("mel", "<f4", (bands,)), ("content", "<f2", (content_width,)), ("template", "<f2", (bands,))]
    return np.dtype([*wide, ("pitch", "<f4"), ("loudness", "<f4"), ("voiced", "?")], align=True)


@dataclass(frozen=True)
class Take:
    """A recording after analysis."""

    recording: Recording
    summary: Summary
    folder: Path  # its slices
    features: Path  # its features, which online training never makes
    mel: MelConfig
    row: np.dtype
    duplicate_of: str | None = None
    augmentation: Augmentation = field(default_factory=Augmentation)

    @property
    def versions(self) -> int:
        """Of its features, which lie end to end."""
        return self.augmentation.versions

    @property
    def clips(self) -> list["Clip"]:
        """Its slices, or none if it is skipped."""
        lengths = () if self.duplicate_of else self.summary.slices
        starts = itertools.accumulate(lengths, initial=0)
        return [Clip(self, index, start, n) for index, (start, n) in enumerate(zip(starts, lengths, strict=False))]

    def write_features(self, extractor: FeatureExtractor, folder: Path, progress: Callable[[float], None]) -> None:
        """A CPU works on several slices at once."""
        total, threads = sum(self.summary.slices), min(torch.get_num_threads(), SLICES_AT_ONCE)
        jobs = (partial(clip.stored_versions, extractor) for clip in self.clips)
        with (folder / FRAMES).open("wb") as file:
            made = side_by_side(jobs, threads if extractor.device.type == "cpu" else 1)
            for clip, versions in zip(self.clips, made, strict=True):
                for version, rows in enumerate(versions):
                    file.seek((version * total + clip.start) * self.row.itemsize)
                    file.write(rows.tobytes())
                progress((clip.start + clip.frames) / total)


@dataclass(frozen=True, slots=True)
class Clip:
    """A slice, or part of one. Files are open only while they are read, so memory does not grow with the data."""

    take: Take
    index: int
    start: int  # frames
    frames: int
    offset: int = 0  # frames into its slice

    @property
    def singer(self) -> str:
        return self.take.recording.singer

    @property
    def name(self) -> str:
        return self.take.recording.name

    @property
    def seconds(self) -> float:
        return self.frames / self.take.mel.frame_rate

    @property
    def whole(self) -> "Clip":
        """Its slice, which is what features are extracted from."""
        return Clip(self.take, self.index, self.start - self.offset, self.take.summary.slices[self.index])

    def part(self, start: int, stop: int) -> "Clip":
        return Clip(self.take, self.index, self.start + start, stop - start, self.offset + start)

    def audio(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The samples of its frames from `start` to `stop`, or of all."""
        return self.read_frames(self.take.folder / analysis.AUDIO, self.take.mel.hop, start, stop)

    def pitch(self) -> np.ndarray:
        """Hz for each frame, 0 where unvoiced."""
        return self.read_frames(self.take.folder / analysis.PITCH, 1)

    def band_statistics(self) -> np.ndarray:
        """[3, M]: the sum, the lowest and the highest over its whole slice."""
        size = 3 * self.take.mel.bands
        return np.fromfile(self.take.folder / analysis.BANDS, "<f4", size, offset=4 * self.index * size).reshape(3, -1)

    def extract(self, extractor: FeatureExtractor, version: int = 0) -> Features:
        return self.augmented(extractor, self.whole.audio(), continuous(self.whole.pitch()), version)

    def augmented(self, extractor: FeatureExtractor, audio: np.ndarray, melody: Melody, version: int) -> Features:
        """From the audio and the melody of its whole slice."""
        (features,) = self.take.augmentation.versions_of(extractor, audio, melody, self._seed, [version])
        return features.crop(self.offset, self.offset + self.frames)

    def stored_versions(self, extractor: FeatureExtractor) -> np.ndarray:
        """[versions, T] rows of a whole slice, as the cache holds them."""
        rows, melody = np.zeros((self.take.versions, self.frames), self.take.row), continuous(self.pitch())
        made = self.take.augmentation.versions_of(extractor, self.audio(), melody, self._seed, range(len(rows)))
        for own, features in zip(rows, made, strict=True):
            for name, value in features.tensors().items():
                own[name] = value.cpu().numpy()
        return rows

    @property
    def _seed(self) -> tuple[int, int]:
        return zlib.crc32(self.take.summary.digest.encode()), self.index

    def read_frames(self, path: Path, width: int, start: int = 0, stop: int | None = None) -> np.ndarray:
        """From a file that holds `width` floats for each frame of the take. What lies outside the clip is left out."""
        start, stop, _ = slice(max(start, 0), stop).indices(self.frames)
        return np.fromfile(path, "<f4", (stop - start) * width, offset=4 * (self.start + start) * width)


def read_features(spans: Sequence[tuple[Clip, int, int]]) -> Features:
    """Cached frames, from a start to a stop in each clip, as a padded batch."""
    return widened(read_stored(spans))


def widened(features: Features) -> Features:
    return features.map(lambda value: value.float() if value.is_floating_point() else value)


def read_stored(spans: Sequence[tuple[Clip, int, int]]) -> Features:
    """As `read_features`, with some still in half precision."""
    row = spans[0][0].take.row
    rows = np.zeros((len(spans), max(stop - start for _, start, stop in spans)), row)
    rows["pitch"] = PADDING_PITCH_HZ
    for item, (clip, start, stop) in zip(rows.view(np.uint8), spans, strict=True):
        with (clip.take.features / FRAMES).open("rb") as file:
            file.seek((clip.start + start) * row.itemsize)
            if file.readinto(item[: (stop - start) * row.itemsize].data) < (stop - start) * row.itemsize:
                raise MelismaError(f"The cached features of {clip.name} are cut off. Delete {clip.take.features}.")
    return as_features(rows)


def read_rows(clip: Clip, frames: np.ndarray, version: int) -> np.ndarray:
    """Cached frames from anywhere in a clip."""
    start = version * sum(clip.take.summary.slices) + clip.start
    return np.memmap(clip.take.features / FRAMES, clip.take.row, "r")[start + frames]


def as_features(rows: np.ndarray) -> Features:
    return Features(**{name: torch.from_numpy(rows[name]).contiguous() for name in rows.dtype.names or ()})

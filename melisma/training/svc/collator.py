"""Reading crops from the cache, or extracting them, into a batch on the device."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from melisma.audio.melody import Melody
from melisma.config import DataConfig
from melisma.data.clips import Clip, as_features, read_features, read_rows, read_stored, widened
from melisma.data.crops import ContentShift, Crop
from melisma.data.singers import Singer
from melisma.dsp.mel import live_bands
from melisma.features.extractor import FeatureExtractor, loudness
from melisma.features.pitch import continuous
from melisma.io.devices import upload
from melisma.modules.inputs import Features
from melisma.modules.reference import ReferenceFrames
from melisma.music.ranges import octave_shift
from melisma.training.svc.batches import Batch, Partners

CLIPS, FRAMES_EACH = 4, 80  # of a reference
GAP_FRAMES = 24  # between a crop and the frames of its reference
# A sung clip has few syllables. So some references take each clip's frames from a short stretch, and lack many sounds.
SPARSE_SHARE, STRETCH_FRAMES = 0.4, (25, 120)


@dataclass(frozen=True)
class OnlineBatch:
    """An online batch as the CPU leaves it: whole slices with their pitch, and where to crop them afterwards."""

    crops: Sequence[Crop]
    slices: Sequence[tuple[np.ndarray, Melody]]


@dataclass(frozen=True)
class CachedBatch:
    """A cached batch as the CPU leaves it for a GPU: partly in half precision, and without its content shift."""

    batch: Batch
    offsets: Tensor | None  # [B, C] to add to the content

    def tensors(self) -> dict[str, Tensor]:
        return self.batch.tensors()

    def unpack(self, device: torch.device) -> Batch:
        batch = self.batch.to(device)
        features = widened(batch.features)
        if self.offsets is not None:
            features.content.add_(upload(self.offsets, device)[:, None])
        return replace(batch, features=features)


Loaded = Batch | CachedBatch | OnlineBatch


def by_length(clips: Sequence[Clip], frames: int) -> list[list[int]]:
    """The clips' indices, in batches of like length that hold at most `frames` with their padding."""
    batches: list[list[int]] = []
    for index in sorted(range(len(clips)), key=lambda index: clips[index].frames):
        if not batches or (len(batches[-1]) + 1) * clips[index].frames > frames:
            batches.append([])
        batches[-1].append(index)
    return batches


class ReferenceSampler:
    """It holds no audio, so its memory does not grow with the voices' recordings."""

    def __init__(self, clips: Iterable[Clip]) -> None:
        self.voices: dict[str, list[Clip]] = {}
        for clip in clips:
            self.voices.setdefault(clip.singer, []).append(clip)

    def __call__(self, crops: Sequence[Crop]) -> ReferenceFrames:
        rows, tops = [], []
        for crop in crops:
            rng, own = np.random.default_rng(crop.seed), self.voices[crop.clip.singer]
            usable = [_apart(crop) if clip == crop.clip else range(clip.frames) for clip in own]
            lengths = np.array([len(frames) for frames in usable])
            stretch = int(rng.integers(*STRETCH_FRAMES)) if rng.random() < SPARSE_SHARE else None
            for index in rng.choice(len(own), CLIPS, p=lengths / lengths.sum()):
                clip, frames = own[index], usable[index]
                # A song never shares its disguise with the reference, so neither does a crop.
                version = int(clip == crop.clip and crop.version == 0) % clip.take.versions
                if stretch and stretch < len(frames):
                    frames = frames[rng.integers(len(frames) - stretch) :][:stretch]
                rows.append(read_rows(clip, rng.choice(frames, FRAMES_EACH), version))
                tops += [clip.take.summary.bandwidth_hz] * FRAMES_EACH
        features = widened(as_features(np.concatenate(rows).reshape(len(crops), -1)))
        bands = live_bands(crops[0].clip.take.mel, torch.tensor(tops).view(len(crops), -1, 1))
        return ReferenceFrames.of(replace(features, loudness=loudness(features.mel)), bands)


def _apart(crop: Crop) -> np.ndarray:
    """The frames of its clip that would not give the crop's own away, or else the first one."""
    frames = np.arange(crop.clip.frames)
    apart = frames[(frames < crop.start - GAP_FRAMES) | (frames >= crop.stop + GAP_FRAMES)]
    return apart if len(apart) else frames[:1]


class Collator:
    """Crops to a `Batch` in two halves: `load` needs only the CPU, and `finish` runs on the device."""

    def __init__(
        self,
        config: DataConfig,
        extractor: FeatureExtractor,
        singers: Sequence[Singer],
        references: ReferenceSampler | None = None,
        partners: Sequence[Singer] = (),
    ) -> None:
        """With `references`, every crop is of the first singer, and gets a reference to tell its own.

        With `partners`, who are all the singers of the training data, each crop gets one to be converted to.
        """
        self.partners = {singer.name: singer for singer in partners}
        self.online, self.extractor, self.singers, self.references = config.online, extractor, singers, references
        self.rows = {singer.name: row for row, singer in enumerate(singers)}
        self._means: dict[tuple[Path, int], Tensor] = {}

    def load(self, crops: Sequence[Crop]) -> Loaded:
        if self.online:
            slices = [crop.clip.whole for crop in crops]
            return OnlineBatch(crops, [(each.audio(), continuous(each.pitch())) for each in slices])
        packed = self._packed(crops, read_stored([crop.span() for crop in crops]))
        return packed.unpack(self.extractor.device) if self.extractor.device.type == "cpu" else packed

    def finish(self, loaded: Loaded) -> Batch:
        if isinstance(loaded, OnlineBatch):
            pairs = zip(loaded.crops, loaded.slices, strict=True)
            slices = ((c.clip.augmented(self.extractor, *whole, c.version), c) for c, whole in pairs)
            clips = [each.crop(crop.start, crop.stop) for each, crop in slices]
            loaded = self._packed(loaded.crops, Features.stack(clips))
        return (
            loaded.unpack(self.extractor.device)
            if isinstance(loaded, CachedBatch)
            else loaded.to(self.extractor.device)
        )

    def whole(self, clip: Clip) -> Features:
        if self.online:
            return clip.extract(self.extractor)
        return read_features([(clip, 0, clip.frames)]).map(lambda value: value[0])

    def mean_content(self, clips: Sequence[Clip]) -> Tensor:
        """[len(clips), C]: each one's mean over the frames that are sung."""
        for clip in clips:
            if (key := (clip.take.folder, clip.start)) not in self._means:
                whole = self.whole(clip)
                self._means[key] = whole.content[whole.voiced].mean(0)
        return torch.stack([self._means[clip.take.folder, clip.start] for clip in clips])

    def _packed(self, crops: Sequence[Crop], features: Features) -> CachedBatch:
        singer, bands = self._singers([crop.clip for crop in crops])
        batch = Batch.of_padded(
            features,
            lengths=[crop.stop - crop.start for crop in crops],
            bands=bands,
            singer=singer,
            seeds=[crop.seed for crop in crops],
            names=[crop.clip.name for crop in crops],
        )
        batch = replace(batch, reference=self.references(crops)) if self.references else batch
        if self.partners and (others := [Crop(each.partner, 0, 0, each.seed) for each in crops if each.partner]):
            batch = replace(batch, partners=self._partners(others, features))
        shifts = [crop.content_shift for crop in crops if crop.content_shift]  # all of a batch's crops, or none
        return CachedBatch(batch, self._offsets(shifts) if shifts else None)

    def _singers(self, clips: Sequence[Clip]) -> tuple[Tensor, Tensor]:
        """The shares [B, S] and the bands [B, M]. A recording that is brighter than its singer's voice is cut down."""
        rows = [0 if self.references else self.rows[clip.singer] for clip in clips]
        pairs = zip(clips, rows, strict=True)
        tops = [min(clip.take.summary.bandwidth_hz, self.singers[row].bandwidth_hz) for clip, row in pairs]
        shares = torch.nn.functional.one_hot(torch.tensor(rows), len(self.singers)).float()
        return shares, live_bands(self.extractor.config.mel, torch.tensor(tops)[:, None])

    def _partners(self, others: Sequence[Crop], features: Features) -> Partners:
        singer, bands = self._singers([each.clip for each in others])
        shifts = [octave_shift(features.melody[n], self.partners[each.clip.singer]) for n, each in enumerate(others)]
        reference = self.references(others) if self.references else None
        return Partners(singer, bands[:, None], reference, torch.tensor(shifts))

    def _offsets(self, shifts: Sequence[ContentShift]) -> Tensor:
        own = self.mean_content([each.own for each in shifts])
        other = self.mean_content([each.other for each in shifts])
        return (other - own) * upload(torch.tensor([each.amount for each in shifts]), own.device)[:, None]

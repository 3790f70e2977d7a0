"""Batches for a recogniser: utterances of like length, under SpecAugment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from melisma.config import SpecAugmentConfig
from melisma.dsp.seeds import SeedUse
from melisma.io.devices import map_tensors, upload
from melisma.modules.whisper import HOP, SAMPLE_RATE, LogMel
from melisma.training.asr.utterances import Utterance

LENGTH_JITTER = 0.1  # of a length, so that each epoch's buckets differ
MEL_RATE = 2 * SAMPLE_RATE // HOP
NO_TOKEN = -1


@dataclass(frozen=True)
class SpeechBatch:
    mel: Tensor  # [B, 2 * frames, bands], zero past each end
    mask: Tensor  # [B, frames] bool
    symbols: Tensor  # [B, characters] for CTC, padded with its blank
    tokens: Tensor  # [B, length] for the decoder, with its prompt, padded with NO_TOKEN
    names: tuple[str, ...]

    @property
    def weight(self) -> float:
        return float(len(self.mel))

    def tensors(self) -> dict[str, Tensor]:
        return {"mel": self.mel, "mask": self.mask, "symbols": self.symbols, "tokens": self.tokens}

    def to(self, device: torch.device) -> "SpeechBatch":
        return map_tensors(self, lambda tensor: upload(tensor, device))


class BucketSampler:
    """Each epoch sorts the utterances by about their length, cuts that into batches, and shuffles the batches."""

    def __init__(self, utterances: Sequence[Utterance], batch_size: int, seed: int) -> None:
        self.utterances, self.batch_size, self.seed = utterances, batch_size, seed
        self._seconds = np.array([utterance.seconds for utterance in utterances])
        self._batches = lru_cache(2)(self._shuffled)

    def __call__(self, step: int, position: int) -> Utterance:
        epoch, batch = divmod(step, -(-len(self.utterances) // self.batch_size))
        return self.utterances[self._batches(epoch)[batch, position]]

    def _shuffled(self, epoch: int) -> np.ndarray:
        rng, count = np.random.default_rng([self.seed, SeedUse.BATCH, epoch]), len(self.utterances)
        drawn = np.resize(rng.permutation(count), count + -count % self.batch_size)  # a few twice, to fill the last
        jittered = self._seconds[drawn] * rng.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER, len(drawn))
        return rng.permutation(drawn[np.argsort(jittered)].reshape(-1, self.batch_size))


@dataclass(frozen=True)
class SpeechCollator:
    log_mel: LogMel
    symbols: Callable[[str], list[int]]
    tokens: Callable[[str], list[int]]
    augment: SpecAugmentConfig

    def __call__(self, utterances: Sequence[Utterance], seeds: Sequence[int] | None = None) -> SpeechBatch:
        """Without `seeds`, nothing is masked."""
        mels = [self.log_mel(torch.from_numpy(utterance.audio())) for utterance in utterances]
        if seeds and self.augment.enabled:
            mels = [spec_augment(mel, self.augment, seed) for mel, seed in zip(mels, seeds, strict=True)]
        return SpeechBatch(
            pad_sequence(mels, batch_first=True),
            pad_sequence([torch.ones(len(mel) // 2, dtype=torch.bool) for mel in mels], batch_first=True),
            pad_sequence([torch.tensor(self.symbols(each.sentence)).long() for each in utterances], batch_first=True),
            pad_sequence([torch.tensor(self.tokens(each.words.text)) for each in utterances], True, NO_TOKEN),
            tuple(each.name for each in utterances),
        )


def spec_augment(mel: Tensor, config: SpecAugmentConfig, seed: int) -> Tensor:
    """[T, bands] with stretches of time and of frequency set to its mean (Park et al., 2019)."""
    rng, masked, mean = np.random.default_rng(seed), mel.clone(), mel.mean()
    in_time = (masked, round(config.time_masks_per_second * len(mel) / MEL_RATE), round(config.seconds * MEL_RATE))
    for rows, count, longest in (in_time, (masked.T, config.band_masks, config.bands)):
        for size in rng.integers(min(longest, len(rows)) + 1, size=count):
            start = rng.integers(len(rows) - size + 1)
            rows[start : start + size] = mean
    return masked

"""WaveRNN's two ways to describe the next sample. Samples lie in [-1, 1], and `outputs` are [..., size]."""

import math
from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.io.devices import upload

MIN_LOG_SCALE = -12.0
START_LOG_SCALE = -4.0  # about the step from one sample of levelled singing to the next
MEAN_SCALE = 0.05


def mu_law(audio: Tensor, classes: int) -> Tensor:
    """Samples to [-1, 1], with the quiet ones spread out."""
    return audio.sign() * torch.log1p((classes - 1) * audio.abs()) / math.log(classes)


def mu_law_encode(audio: Tensor, classes: int) -> Tensor:
    return ((mu_law(audio.clamp(-1, 1), classes) + 1) / 2 * (classes - 1)).round().long()


def mu_law_decode(index: Tensor, classes: int) -> Tensor:
    spread = 2 * index / (classes - 1) - 1
    return spread.sign() * torch.expm1(spread.abs() * math.log(classes)) / (classes - 1)


class Distribution(ABC):
    """`previous` is the sample before the one described."""

    size: int

    @abstractmethod
    def log_likelihood(self, outputs: Tensor, previous: Tensor, sample: Tensor) -> Tensor:
        """Of the bin that each `sample` falls in."""

    @abstractmethod
    def draw(self, outputs: Tensor, previous: Tensor, uniform: Tensor) -> Tensor:
        """`uniform` is [..., 2], between 0 and 1."""


class MuLawClasses(Distribution):
    """RAW: a softmax over mu-law classes.

    Two more outputs lay a peak over the logits. Without it, a network spends long on learning that classes are ordered.
    """

    def __init__(self, bits: int) -> None:
        self.classes, self.size = 2**bits, 2**bits + 2
        self._values = mu_law_decode(torch.arange(self.classes, device="cpu"), self.classes)

    def log_likelihood(self, outputs: Tensor, previous: Tensor, sample: Tensor) -> Tensor:
        logits, wanted = self._logits(outputs, previous), mu_law_encode(sample, self.classes)
        return -F.cross_entropy(logits.flatten(0, -2), wanted.flatten(), reduction="none").view_as(sample)

    def draw(self, outputs: Tensor, previous: Tensor, uniform: Tensor) -> Tensor:
        return mu_law_decode(_choose(self._logits(outputs, previous), uniform[..., :1])[..., 0], self.classes)

    def _logits(self, outputs: Tensor, previous: Tensor) -> Tensor:
        free, step, log_scale = outputs.split([self.classes, 1, 1], -1)
        centre, log_scale = _placed(step, log_scale, previous)
        if self._values.device != outputs.device:
            self._values = upload(self._values, outputs.device)
        return torch.addcmul(free, (self._values - centre).abs(), (-log_scale).exp(), value=-1)


class LogisticMixture(Distribution):
    """MOL: logistics integrated over the bins of 16-bit audio. The outer two bins take the tails."""

    def __init__(self, mixtures: int, bins: int = 2**16) -> None:
        self.size, self.half_bin = 3 * mixtures, 1 / (bins - 1)

    def log_likelihood(self, outputs: Tensor, previous: Tensor, sample: Tensor) -> Tensor:
        logits, mean, log_scale = self._parts(outputs, previous)
        sample, sharpness = sample.clamp(-1, 1)[..., None], (-log_scale).exp()
        below_top = F.logsigmoid((sample + self.half_bin - mean) * sharpness)
        above_bottom = F.logsigmoid((mean - sample + self.half_bin) * sharpness)
        # sigmoid(a) - sigmoid(b) = sigmoid(a) sigmoid(-b) (1 - exp(b - a)), which keeps its digits in a narrow bin.
        inside = below_top + above_bottom + (-torch.expm1(-2 * self.half_bin * sharpness)).log()
        inside = torch.where(sample < self.half_bin - 1, below_top, inside)
        inside = torch.where(sample > 1 - self.half_bin, above_bottom, inside)
        return torch.logsumexp(logits.log_softmax(-1) + inside, -1)

    def draw(self, outputs: Tensor, previous: Tensor, uniform: Tensor) -> Tensor:
        logits, mean, log_scale = self._parts(outputs, previous)
        drawn = torch.addcmul(mean, log_scale.exp(), uniform[..., 1:].logit(1e-5))
        return drawn.gather(-1, _choose(logits, uniform[..., :1]))[..., 0].clamp(-1, 1)

    def _parts(self, outputs: Tensor, previous: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, step, log_scale = outputs.chunk(3, -1)
        return logits, *_placed(step, log_scale, previous)


def _placed(step: Tensor, log_scale: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
    """A centre and a log scale, such that outputs of zero are already a fair guess."""
    return previous[..., None] + MEAN_SCALE * step, (log_scale + START_LOG_SCALE).clamp(MIN_LOG_SCALE, 2)


def _choose(logits: Tensor, uniform: Tensor) -> Tensor:
    return torch.searchsorted(logits.softmax(-1).cumsum(-1), uniform.contiguous()).clamp(max=logits.shape[-1] - 1)

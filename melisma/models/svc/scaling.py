"""Between a log-mel and the signal that the diffusion models."""

import math

import torch
from torch import Tensor, nn

from melisma.modules.inputs import Condition, ModelInputs
from melisma.modules.losses import Loss, Losses

STARTING_SPREAD = 0.6  # nats


class Scaling(nn.Module):
    """The mel as it is. All tensors are [B, T, M]."""

    def encode(self, mel: Tensor, condition: Condition) -> Tensor:
        return mel

    def decode(self, signal: Tensor, condition: Condition) -> Tensor:
        return signal

    def importance(self, inputs: ModelInputs) -> Tensor:
        """How much an error counts, in each frame and band."""
        return torch.ones_like(inputs.features.mel)

    def losses(self, mel: Tensor, condition: Condition, importance: Tensor) -> Losses:
        """What the scaling itself has to learn."""
        return {}


class ResidualScaling(Scaling):
    """What the prior misses, over its spread in each band.

    The spread is a parameter fitted by maximum likelihood, not a running average: it then follows the improving
    prior, and needs no synchronisation beyond that of any gradient.
    """

    def __init__(self, bands: int, loud_band_weight: float) -> None:
        super().__init__()
        self.loud_band_weight = loud_band_weight
        self.log_spread = nn.Parameter(torch.full((bands,), math.log(STARTING_SPREAD)))

    def encode(self, mel: Tensor, condition: Condition) -> Tensor:
        return ((mel - _prior(condition)) / self.log_spread.exp()).detach()

    def decode(self, signal: Tensor, condition: Condition) -> Tensor:
        return _prior(condition) + signal * self.log_spread.exp()

    def importance(self, inputs: ModelInputs) -> Tensor:
        """1, plus `loud_band_weight` shared among each frame's bands by the square root of their magnitude.

        Words and timbre lie in a few loud bands, but a log-mel is mostly faint ones, whose detail is noise.
        """
        shares = torch.where(inputs.bands, inputs.features.mel / 2, -math.inf).softmax(-1)
        return 1 + self.loud_band_weight * inputs.bands.sum(-1, keepdim=True) * shares

    def losses(self, mel: Tensor, condition: Condition, importance: Tensor) -> Losses:
        residual = mel - _prior(condition)
        nll = (residual.detach() / self.log_spread.exp()).square() / 2 + self.log_spread
        return {
            "prior": Loss(condition.inputs.frame_sum(importance * residual.abs())),
            "spread": Loss(condition.inputs.frame_sum(nll), factor=0.1),
        }


class MinMaxScaling(Scaling):
    """Amphion's: each band's range in the training data becomes -1 to 1."""

    low: Tensor  # [S, M] the tables of mel ranges
    high: Tensor

    def __init__(self, singers: int, bands: int) -> None:
        super().__init__()
        self.register_buffer("low", torch.zeros(singers, bands))
        self.register_buffer("high", torch.ones(singers, bands))

    def encode(self, mel: Tensor, condition: Condition) -> Tensor:
        low, span = self._range(condition)
        return 2 * (mel - low) / span - 1

    def decode(self, signal: Tensor, condition: Condition) -> Tensor:
        low, span = self._range(condition)
        return (signal + 1) / 2 * span + low

    def _range(self, condition: Condition) -> tuple[Tensor, Tensor]:
        low, high = condition.inputs.singer.mel_range.chunk(2, dim=1)
        return low, high - low + 1e-12


def _prior(condition: Condition) -> Tensor:
    assert condition.prior is not None, "ModelConfig pairs this scaling with an encoder that makes a prior"
    return condition.prior

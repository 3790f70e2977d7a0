"""Between a log-mel and the signal that the diffusion models."""

import math

import torch
from torch import Tensor, nn

from melisma.config import MelConfig
from melisma.dsp.envelope import Envelope
from melisma.dsp.mel import LOG_FLOOR, band_edges_hz
from melisma.modules.inputs import Condition, ModelInputs
from melisma.modules.losses import Loss, Losses

STARTING_SPREAD = 0.6  # nats
UNDERTONE_NATS = 4.0  # by which the bands below the fundamental lie under a frame's peak, at least
FUNDAMENTAL_HZ = 100.0  # how far its skirt reaches down
SIDE_FACTOR = 0.3  # of the losses on the whole mel, beside that on the envelope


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


class EnvelopeScaling(Scaling):
    """What the prior misses of the envelope, over its spread in each band. The rest is noise between the harmonics.

    The spread is a parameter fitted by maximum likelihood, not a running average: it then follows the improving
    prior, and needs no synchronisation beyond that of any gradient.
    """

    under_hz: Tensor  # [M] the pitch from which each band lies clear below the fundamental

    def __init__(self, mel: MelConfig, loud_band_weight: float) -> None:
        super().__init__()
        self.loud_band_weight, self.envelope = loud_band_weight, Envelope(mel)
        self.log_spread = nn.Parameter(torch.full((mel.bands,), math.log(STARTING_SPREAD)))
        self.register_buffer("under_hz", band_edges_hz(mel)[2:] + FUNDAMENTAL_HZ, persistent=False)

    def importance(self, inputs: ModelInputs) -> Tensor:
        """1, plus `loud_band_weight` shared among each frame's bands by the square root of their magnitude.

        Words and timbre lie in a few loud bands, but a log-mel is mostly faint ones, whose detail is noise.
        """
        shares = torch.where(inputs.bands, inputs.features.mel / 2, -math.inf).softmax(-1)
        return 1 + self.loud_band_weight * inputs.bands.sum(-1, keepdim=True) * shares

    def encode(self, mel: Tensor, condition: Condition) -> Tensor:
        return (self._residual(mel, condition) / self.log_spread.exp()).detach()

    def decode(self, signal: Tensor, condition: Condition) -> Tensor:
        """A sound that was sung lower has energy below this note's fundamental, which would come out as a roar."""
        features, remembered = condition.inputs.features, condition.inputs.singer.remembered
        assert condition.prior is not None
        mel = condition.prior + signal * remembered * self.log_spread.exp()
        is_under = (self.under_hz < features.pitch[..., None]) & features.voiced[..., None]
        peak = mel.where(condition.inputs.bands & ~is_under, LOG_FLOOR).amax(-1, keepdim=True)
        return mel - (mel - peak + UNDERTONE_NATS).clamp(min=0) * is_under * remembered

    def losses(self, mel: Tensor, condition: Condition, importance: Tensor) -> Losses:
        assert condition.recalled is not None
        recalled, inputs, residual = condition.recalled, condition.inputs, self._residual(mel, condition)
        errors = {
            "envelope": (residual, 1.0),
            "prior": (mel - recalled.envelope.detach() - recalled.harmonics, SIDE_FACTOR),
            "unaided": (mel - recalled.unaided, SIDE_FACTOR),
        }
        losses = {name: Loss(inputs.frame_sum(importance * e.abs()), factor) for name, (e, factor) in errors.items()}
        likelihood = (residual.detach() / self.log_spread.exp()).square() / 2 + self.log_spread
        return losses | {"spread": Loss(inputs.frame_sum(likelihood), factor=0.1)}

    def _residual(self, mel: Tensor, condition: Condition) -> Tensor:
        assert condition.recalled is not None
        inputs, features = condition.inputs, condition.inputs.features
        heard = mel.where(inputs.bands & inputs.mask, LOG_FLOOR)
        return self.envelope(heard, features.pitch, features.voiced) - condition.recalled.envelope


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

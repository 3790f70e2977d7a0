"""Taking a steady noise out of a reference's mel. A voice would otherwise sing its hiss or whine in every note."""

import math

import torch
from torch import Tensor

from melisma.config import MelConfig
from melisma.dsp.mel import LOG_FLOOR, band_edges_hz, log_mel
from melisma.features.extractor import loudness

QUIETEST_SHARE, LEAST_FRAMES = 0.03, 8  # of a clip's frames, from which the noise is taken
BELOW_NOTES_NATS = 1.4  # 12 dB; a clip whose quietest frames are louder than that has no pause
MASKED, LEFT = 1.6, 0.5  # of the noise: what a band must exceed to be the voice's, and the most that a masked one keeps
CLEAR = 2.0  # of the noise, which the notes must exceed on average in a band that tells of the voice


def noise_floor(mel: Tensor, voiced: Tensor) -> Tensor:
    """A clip's log-mel [T, M] to the magnitudes [M] of its noise, or zeros if it has no pause to tell them by."""
    level = loudness(mel)
    is_pause = ~voiced & (level < level[voiced].median() - BELOW_NOTES_NATS) & (mel.amax(1) > LOG_FLOOR)
    if is_pause.sum() < LEAST_FRAMES:
        return torch.zeros_like(mel[0])
    count = min(max(round(QUIETEST_SHARE * len(mel)), LEAST_FRAMES), int(is_pause.sum()))
    floor = mel[level.where(is_pause, math.inf).topk(count, largest=False).indices].exp().mean(0)
    return floor.minimum(mel[voiced].exp().quantile(0.2, 0))  # a breath does not lie under the notes


def clear_up_to_hz(mel: Tensor, voiced: Tensor, floor: Tensor, config: MelConfig) -> float:
    """Above this, the noise covers the voice."""
    is_clear = mel[voiced].exp().mean(0) > CLEAR * floor
    return float((band_edges_hz(config)[2:] * is_clear.cpu()).max())


def without_noise(mel: Tensor, floor: Tensor) -> Tensor:
    """[T, M]. A band that the noise masks takes the level of the nearest clear ones, as far as it can have had that."""
    magnitude, bands = mel.exp(), torch.arange(mel.shape[1], device=mel.device)
    is_clear = magnitude > MASKED * floor
    voice = log_mel((magnitude.square() - floor.square()).clamp(min=0).sqrt())
    below = (bands * is_clear).cummax(1).values
    above = bands[-1] - (bands * is_clear.flip(1)).cummax(1).values.flip(1)
    bridged = voice.gather(1, below).minimum(voice.gather(1, above).where(is_clear.gather(1, above), math.inf))
    return voice.where(is_clear, bridged.minimum(log_mel(LEFT * floor)).minimum(mel))

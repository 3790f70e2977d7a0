"""How the channels of one voice become one, without cancelling or combing each other."""

import numpy as np

from melisma.dsp.blocks import History

COHERENT = 0.9  # channels that correlate less would comb-filter each other when added
SOLO_POWER_RATIO = 10.0
SOLO_SHARE = 0.05
MEMORY_BLOCKS = 256


def solo_weights(covariance: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Average the channels that carry the loudest one's signal, in its polarity, and add any that sings alone."""
    variance = np.maximum(np.diag(covariance), 1e-30)
    main = int(np.argmax(variance > 0.99 * variance.max()))
    correlation = covariance[main] / np.sqrt(variance * variance[main])
    correlation[main] = 1
    weights = np.where(np.abs(correlation) >= COHERENT, np.sign(correlation) * np.sqrt(variance), 0)
    weights /= np.abs(weights).sum()
    covered = power[:, main].copy()
    for channel in np.flatnonzero(weights == 0):
        alone = power[:, channel] > SOLO_POWER_RATIO * covered
        loud = power[:, channel] > power[:, main].max() / 100
        if power[alone & loud, channel].sum() > SOLO_SHARE * power[:, main].sum():
            weights[channel] = 1
            covered += power[:, channel]
    return weights.astype(np.float32)


class RunningDownmix:
    """For a stream, by the blocks so far. New weights come in over the length of a block."""

    def __init__(self) -> None:
        self._weights = np.ones(1, np.float32)

    def __call__(self, block: np.ndarray) -> np.ndarray:
        """[samples, channels] to [samples]."""
        samples, channels = block.shape
        if channels == 1 or not samples:
            return block[:, 0]
        if is_new := len(self._weights) != channels:
            self._covariance, self._powers = np.zeros((channels, channels)), History(MEMORY_BLOCKS, np.zeros(channels))
        covariance = (centred := block - block.mean(0, dtype=float)).T @ centred
        self._covariance += covariance - self._covariance / MEMORY_BLOCKS
        self._powers.add(np.diag(covariance)[None])
        weights = solo_weights(self._covariance, self._powers.values)
        before, self._weights = weights if is_new else self._weights, weights
        return block @ weights + block @ (before - weights) * np.linspace(1, 0, samples, dtype=np.float32)

"""Time stretching by pitch-synchronous overlap-add, which keeps pitch and formants."""

import numpy as np

from melisma.config import MelConfig


def stretched(audio: np.ndarray, pitch: np.ndarray, frames: np.ndarray, mel: MelConfig) -> np.ndarray:
    """[len(frames) * hop] samples, whose frame j is the audio around the fractional frame `frames[j]`.

    `pitch` [T] is the audio's, in Hz and without gaps. Each grain is moved by under half a period, to go on in phase
    with the one before it.
    """
    hop, known = mel.hop, np.arange(len(pitch))
    hz = np.interp(frames, known, pitch)
    behind = np.cumsum((1 - np.diff(frames, prepend=frames[0] - 1)) * hz / mel.frame_rate)  # cycles
    centres = np.rint((frames + 0.5) * hop + (behind - np.rint(behind)) * mel.sample_rate / hz).astype(int)
    places = centres[:, None] + np.arange(-hop, hop)
    grains = audio.take(places, mode="clip") * np.hanning(2 * hop + 1)[:-1]
    joined = np.pad(grains[:, :hop], [(0, 1), (0, 0)]) + np.pad(grains[:, hop:], [(1, 0), (0, 0)])
    return joined.ravel()[hop // 2 :][: len(frames) * hop].astype(np.float32)

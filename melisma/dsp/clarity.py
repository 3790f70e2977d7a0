"""How far a voice's harmonics stand above the noise between them, in a few broad bands."""

import numpy as np
import torch
from torch import Tensor, nn

from melisma.config import MelConfig

EDGES_HZ = (1250.0, 2250.0, 4000.0, 6500.0, 10_000.0, 14_000.0)  # each band is a triangle over three of them
LEAST_NOISE = 1e-3  # of a band's power
# A moving pitch smears the harmonics too, so a recording is judged by its clearer frames.
CLEAR_PERCENTILE = 70


class Clarity(nn.Module):
    hz: Tensor  # [bins]
    window_power: Tensor  # [bins]
    bands: Tensor  # [bins, B]
    spread: Tensor  # [B, bins] joins the bands' centres by lines, from 0 at 0 Hz

    def __init__(self, mel: MelConfig, window: Tensor) -> None:
        super().__init__()
        window_power = torch.fft.rfft(window).abs().square()
        window_power[0] /= 2
        hz, peaks = np.linspace(0, mel.sample_rate / 2, len(window_power)), np.eye(len(EDGES_HZ))[1:-1]
        bands = np.stack([np.interp(hz, EDGES_HZ, peak) for peak in peaks], 1)
        spread = np.stack([np.interp(hz, (0, *EDGES_HZ[1:-1]), peak[:-1]) for peak in peaks])
        self.register_buffer("window_power", window_power / window_power.sum(), persistent=False)
        for name, values in {"hz": hz, "bands": bands, "spread": spread}.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def periodicity(self, power: Tensor, pitch: Tensor) -> Tensor:
        """[..., T, bins] to [..., T]: the autocorrelation at one period, less the window's own effect on it."""
        _, comb, ceiling = self._comb(pitch)
        return torch.linalg.vecdot(power, comb) / (power.sum(-1) + 1e-20) / ceiling

    def noise_shares(self, power: Tensor, pitch: Tensor) -> Tensor:
        """[T, bins] to [T, B]. From the autocorrelation's envelope, which a small error of pitch leaves alone."""
        angle, comb, ceiling = self._comb(pitch)
        real, imaginary, whole = (torch.stack([power * comb, power * angle.sin(), power]) @ self.bands).unbind()
        whole = whole * ceiling[:, None] + 1e-20
        return (1 - ((real / whole).square() + (imaginary / whole).square()).sqrt()).clamp(LEAST_NOISE, 1)

    def _comb(self, pitch: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each bin's angle after one period, its cosine, and the window's own autocorrelation [T] there."""
        angle = self.hz * (2 * torch.pi / pitch[:, None])
        return angle, (comb := angle.cos()), (comb @ self.window_power).clamp(min=0.1)


def clarity_db(shares: list[Tensor]) -> tuple[float, float, float, float]:
    """Of a recording, from the `noise_shares` of its notes: by how much the noise lies below each band."""
    levels = -10 * np.log10(torch.cat(shares).cpu().double().numpy())
    return tuple(np.percentile(levels, CLEAR_PERCENTILE, 0).round(1).tolist())

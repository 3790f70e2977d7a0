"""What a voice's model of manner learns from: the pitch of some minutes of each singer, around its notes."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np
import torch

from melisma.data.clips import Clip
from melisma.data.crops import clips_from_all_over
from melisma.data.singers import Singer
from melisma.dsp.levels import active_rms, frame_levels
from melisma.io.devices import upload
from melisma.models.manner import MannerModel
from melisma.modules.losses import Loss
from melisma.music.contour import Contour
from melisma.training.svc.batches import Batch
from melisma.training.svc.noise import as_index, as_normal, uniform

ALL_SECONDS, SECONDS_EACH = 1800.0, (30.0, 600.0)  # that are analysed. So small a model gains nothing from more.
FRAMES = 96  # of a stretch, which holds a few cycles of a vibrato
STARTS = 4096  # of each singer's stretches
FACTOR = 0.1  # keeps its gradient from deciding how far the mel's is clipped


class Phrases:
    """Finding notes is slow, so it is done once, and each item of a batch gets a stretch of its singer's from here."""

    def __init__(self, clips: Mapping[str, Sequence[Clip]]) -> None:
        self.manners, self._rows = {}, {}
        for name, own in clips.items():
            rate = own[0].take.mel.frame_rate
            some = clips_from_all_over(own, round(np.clip(ALL_SECONDS / len(clips), *SECONDS_EACH) * rate))
            hz, level_db = np.concatenate([np.pad(_curves(clip), ((0, 0), (FRAMES // 2,) * 2)) for clip in some], 1)
            contour = Contour.of(hz, rate)
            self.manners[name] = contour.manner()
            self._rows[name] = np.column_stack([contour.signal, contour.score(level_db)])

    def loss(self, singers: Sequence[Singer], device: torch.device) -> "MannerLoss":
        """For a model with a row for each of the `singers`."""
        starts, done = np.zeros((len(singers), STARTS), int), 0
        for name, rows in self._rows.items():
            middles = np.flatnonzero(rows[:, 1]) if rows[:, 1].any() else np.array([FRAMES // 2])
            row = [singer.name for singer in singers].index(name)
            starts[row] = done + middles[np.arange(STARTS) * len(middles) // STARTS] - FRAMES // 2
            done += len(rows)
        manners = np.array([astuple(singer.manner) for singer in singers], np.float32)
        tables = (np.concatenate(list(self._rows.values())), starts, manners)
        return MannerLoss(*(torch.from_numpy(each).to(device) for each in tables))


class MannerLoss:
    def __init__(self, rows: torch.Tensor, starts: torch.Tensor, manners: torch.Tensor) -> None:
        self.rows, self.starts, self.manners = rows, starts, manners

    def __call__(self, model: MannerModel, batch: Batch) -> Loss:
        device, singers = self.rows.device, batch.singer.argmax(1)
        values = uniform(upload(-torch.tensor(batch.seeds), device), 2 + FRAMES)  # apart from the mel's draws
        starts = self.starts[singers, as_index(values[:, 0], STARTS)]
        rows = self.rows[starts[:, None] + torch.arange(FRAMES, device=device)]
        drawn = as_index(values[:, 1], model.objective.timesteps), as_normal(values[:, 2:, None])
        errors = model.error(rows[..., :1], rows[..., 1:], self.manners[singers], *drawn)
        return Loss((errors * batch.mask.sum((1, 2))).sum(), FACTOR)


def _curves(clip: Clip) -> np.ndarray:
    """[2, T]: hertz, and decibels against its singing."""
    levels = frame_levels(clip.audio(), clip.take.mel)
    return np.stack([clip.pitch(), 20 * np.log10(levels / (active_rms(levels) + 1e-12) + 1e-9)])

"""Bending a melody to a singer's manner, and scaling its vibrato. A bend is [T] semitones, from the melody as it is."""

from dataclasses import astuple

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt

from melisma.data.singers import Manner
from melisma.dsp.blocks import overlapped
from melisma.dsp.filters import running_max
from melisma.dsp.seeds import SeedUse, noise_at
from melisma.inference.request import Request
from melisma.music.contour import MOST_ABOVE_SEMITONES, REACH_SECONDS, Contour
from melisma.music.notes import spread, vibrato_of

WINDOW_FRAMES, CONTEXT_FRAMES, FADE_FRAMES = 4096, 96, 16
STRETCH_CONTEXT_FRAMES = 64
EASING_SECONDS = 0.05  # over which a drawn stretch sets in


def bend_of(
    contour: Contour,
    level_db: np.ndarray,
    request: Request,
    shares: np.ndarray,
    stretch: np.ndarray | None = None,
    before: np.ndarray | float = 0.0,
) -> np.ndarray:
    """With these `shares` [T] of a drawn curve. Outside a `stretch` [T] of frames, it stays as it was `before`."""
    bend, voiced, rate = np.zeros(len(contour.hz)), contour.hz > 0, contour.frame_rate
    within = np.ones(len(bend), bool) if stretch is None else stretch
    if shares.any() and (is_free := within & (shares > 0) & contour.is_sung).any():
        drawn = _draw(contour, level_db, request, contour.signal + before * ~within, is_free)
        drawn = _limited(contour, drawn, request.singer.manner)
        bend = shares * _eased(is_free | ~voiced | ~within, rate) * (_centred(contour, drawn) - contour.deviation)
    if request.settings.vibrato != 1:
        bend += (request.settings.vibrato - 1) * vibrato_of(contour.hz * 2 ** (bend / 12), rate)
    if bend.any():
        bend = np.interp(np.arange(len(bend)), np.flatnonzero(voiced), bend[voiced])
    return before + _eased(within, rate) * (bend - before)


def _draw(
    contour: Contour, level_db: np.ndarray, request: Request, kept: np.ndarray, is_free: np.ndarray
) -> np.ndarray:
    """[T] semitones from the notes."""
    device, free = request.manner.output.weight.device, np.flatnonzero(is_free)
    first, last = max(free[0] - STRETCH_CONTEXT_FRAMES, 0), min(free[-1] + STRETCH_CONTEXT_FRAMES, len(kept))
    score, manner = contour.score(level_db), torch.tensor([astuple(request.singer.manner)], device=device).float()

    def window(start: int, stop: int) -> np.ndarray:
        frames = slice(first + start, first + stop)
        noise = noise_at(request.settings.seed, SeedUse.MANNER, frames.start, stop - start)
        curves = (kept[frames, None].astype(np.float32), is_free[frames, None], score[frames], noise[:, None])
        old, free, told, drawn = (torch.from_numpy(each)[None].to(device) for each in curves)
        return request.manner.draw(old, free, told, manner, drawn)[0, :, 0].cpu().numpy()

    drawn = kept.copy()
    drawn[first:last] = np.concatenate(
        list(overlapped(window, last - first, WINDOW_FRAMES, CONTEXT_FRAMES, FADE_FRAMES))
    )
    return drawn


def _limited(contour: Contour, deviation: np.ndarray, manner: Manner) -> np.ndarray:
    """Now and then a draw shoots so far above the notes around it that it would be heard as another."""
    most = max(MOST_ABOVE_SEMITONES, 2 * manner.vibrato_cents / 100)
    top = running_max(contour.line, round(REACH_SECONDS * contour.frame_rate) | 1)
    above = (contour.line + deviation - top).clip(0)
    return deviation - above + most * np.tanh(above / most)


def _centred(contour: Contour, deviation: np.ndarray) -> np.ndarray:
    """With each note's centre where it was. A singer may drift, but the tuning is the song's."""
    pitch, own = contour.line + deviation, contour.line + contour.deviation
    errors = [np.median(pitch[start:stop]) - np.median(own[start:stop]) for start, stop, _ in contour.notes]
    return deviation - np.nan_to_num(spread(contour.notes, errors, contour.hz, contour.frame_rate))


def _eased(flags: np.ndarray, frame_rate: float) -> np.ndarray:
    """[T]: 0 where the `flags` are not set, and from there rising smoothly to 1."""
    if flags.all():
        return np.ones(len(flags))
    return np.sin(np.pi / 2 * (distance_transform_edt(flags) / frame_rate / EASING_SECONDS).clip(max=1)) ** 2

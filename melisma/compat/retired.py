"""Released functions and constants that Melisma itself no longer uses, in terms of what it does use."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from melisma.audio.blocks import Blocks
from melisma.audio.melody import Melody
from melisma.config import SamplingConfig, ScheduleConfig
from melisma.inference.analysis import Progress, Song, no_progress
from melisma.inference.pipeline import run_stages
from melisma.inference.stages import MEL_CONTEXT_SECONDS, VocoderStage, Window
from melisma.io.text import decode
from melisma.models.svc.sampling import DiffusionSampler
from melisma.models.vocoders.interface import Vocoder
from melisma.modules.singers import blend_rows

MelMaker = Callable[[np.ndarray, Melody, int], Tensor]

CHECKPOINT_PREFIX = "average/model.model."
PASSES = ((121, 0.0), (41, 0.5), (21, 0.9), (21, 0.9), (41, 0.5), (21, 0.9))
GAP_DB = (-22.0, -14.0)
WESTERN, JAPANESE, NEIGHBOURS, SURE = "cp1252", ("cp932", "euc_jp"), 100, 0.1
LEGACY_ENCODINGS = (
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1258))),
    *("euc_jis_2004", "gb18030", "big5hkscs", "koi8-r", "iso8859-2"),
)


def sample(
    predict_noise: Callable[[Tensor, Tensor], Tensor],
    noise: Tensor,
    schedule: ScheduleConfig,
    sampling: SamplingConfig,
    seed: int = 0,
) -> Tensor:
    return DiffusionSampler(schedule, sampling)(predict_noise, noise, torch.Generator().manual_seed(seed))


def render(
    song: Song,
    melody: Melody,
    make_mel: MelMaker,
    vocoder: Vocoder,
    seed: int = 0,
    gate_db: float | None = None,
    progress: Progress = no_progress,
) -> Blocks:
    class Stage:
        context = round(MEL_CONTEXT_SECONDS * song.config.mel.frame_rate)

        @torch.no_grad()
        def __call__(self, window: Window, audio: np.ndarray) -> np.ndarray:
            return make_mel(audio, window.melody, window.position.frame).cpu().numpy()

    return run_stages(song, melody, Stage(), VocoderStage(vocoder), seed, gate_db, progress)


def of_singer(rows: Tensor, batch: Any) -> Tensor:
    return blend_rows(getattr(batch.singer, "shares", batch.singer), rows)[:, None]


def as_unicode(data: bytes) -> str | None:
    decoded = decode(data)
    return decoded.unicode_markup if str(decoded.original_encoding).startswith("utf") else None

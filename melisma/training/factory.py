"""From a config as the user gave it to a trainer that is ready to run."""

import importlib
from typing import TYPE_CHECKING, Any

from melisma.config import Config
from melisma.training.places import BUILT_IN_RUN
from melisma.training.resolution import Resolution

if TYPE_CHECKING:
    from melisma.training.trainer import BaseTrainer

TRAINERS = {
    "diffusion": ("svc.diffusion", "DiffusionTrainer"),
    "gan": ("vocoder.gan", "GANTrainer"),
    "recognizer": ("asr.trainer", "RecognizerTrainer"),
    "wavernn": ("vocoder.wavernn", "WaveRNNTrainer"),
}


def make_trainer(config: Config) -> "BaseTrainer[Any, Any]":
    # A stored run may be what names the trainer. Each is imported after these checks, and alone, as that takes seconds.
    known = Resolution(config, BUILT_IN_RUN).config
    module, name = TRAINERS[known.vocoder_training.kind if known.trainer == "vocoder" else known.trainer]
    return getattr(importlib.import_module(f"melisma.training.{module}"), name)(config)

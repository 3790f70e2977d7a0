"""The model of manner that comes with Melisma. Voices start from it, and it serves those that have none."""

from pathlib import Path

from melisma.config import MannerConfig
from melisma.io.tensors import WEIGHTS, load_tensors, with_weights
from melisma.models.manner import MannerModel

FILE = Path(__file__).parent / "manner_model" / WEIGHTS


def shipped_manner(frame_rate: float) -> MannerModel:
    return with_weights(lambda: MannerModel(MannerConfig(), frame_rate), load_tensors(FILE), FILE)

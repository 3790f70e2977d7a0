"""The diction that comes with Melisma. It serves every voice that has its mel, and no diction of its own."""

from pathlib import Path

from melisma.config import DictionConfig, MelConfig
from melisma.io.tensors import WEIGHTS, load_tensors, with_weights
from melisma.modules.diction import Diction

FILE = Path(__file__).parent / "diction_model" / WEIGHTS
SIZES = DictionConfig(width=96)


def shipped_diction(mel: MelConfig) -> Diction | None:
    return with_weights(lambda: Diction(SIZES, mel), load_tensors(FILE), FILE) if mel == MelConfig() else None

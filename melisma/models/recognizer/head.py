"""The CTC head, and what a recogniser's `config.json` says beside Whisper's own settings."""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import HeadConfig, LanguageModelConfig, within
from melisma.config.validation import build
from melisma.config.versions import Format
from melisma.errors import MelismaError

FORMAT = Format()
SECTION = "melisma"  # of config.json
PREFIX = "ctc."  # of the head's weights
BLANK = 0
KERNEL = 5
MAX_CHARACTERS = 20_000


@dataclass(frozen=True)
class RecognizerMeta:
    """A fine-tuned recogniser's vocabulary, and the settings that it was trained with."""

    alphabet: str  # symbol i + 1 is its character i
    language: str | None  # None for a Whisper that knows only English
    head: HeadConfig
    language_model: LanguageModelConfig
    frozen_layers: int = within(0, 0, 64)
    ctc_weight: float = within(0.5, 0, 1)
    level: float | None = within(0.1, 1e-3, 1)  # the active RMS of its training audio; stored only if it is another

    def __post_init__(self) -> None:
        if not 0 < len(self.alphabet) <= MAX_CHARACTERS:
            raise MelismaError(f"A recogniser's alphabet must have from 1 to {MAX_CHARACTERS} characters.")

    @classmethod
    def found_in(cls, settings: dict[str, Any]) -> "RecognizerMeta | None":
        """None for a stock Whisper."""
        if not isinstance(settings.get(SECTION), dict):
            return None
        return build(cls, FORMAT.upgrade(settings[SECTION]), f"{SECTION}.")

    def symbols(self, text: str) -> list[int]:
        """Characters outside the alphabet are left out."""
        return [place + 1 for character in text if (place := self.alphabet.find(character)) >= 0]

    def text(self, symbols: list[int], blank: str = "") -> str:
        return "".join(self.alphabet[symbol - 1] if symbol != BLANK else blank for symbol in symbols)


class CTCHead(nn.Module):
    """Encoder states [B, frames, width] to log-probabilities [B, frames, symbols]."""

    def __init__(self, width: int, meta: RecognizerMeta) -> None:
        super().__init__()
        inner, self.dropout = meta.head.width, nn.Dropout(meta.head.dropout)
        self.input = nn.Linear(width, inner)
        self.mixes = nn.ModuleList(nn.Conv1d(inner, inner, KERNEL, padding="same") for _ in range(2))
        self.output = nn.Linear(inner, len(meta.alphabet) + 1)

    def forward(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        hidden = self.input(self.dropout(F.layer_norm(states, states.shape[-1:])))
        for mix in self.mixes:
            normed = F.layer_norm(hidden, hidden.shape[-1:])
            hidden = hidden + self.dropout(F.gelu(mix((normed if mask is None else normed * mask[..., None]).mT))).mT
        return self.output(F.layer_norm(hidden, hidden.shape[-1:])).float().log_softmax(-1)

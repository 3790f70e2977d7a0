"""Fine-tuning a Whisper with a CTC head."""

from dataclasses import dataclass

from melisma.config.fields import within
from melisma.io.text import check_encoding


@dataclass(frozen=True)
class HeadConfig:
    width: int = within(256, 1, 4096)
    dropout: float = within(0.2, 0, 0.9)


@dataclass(frozen=True)
class SpecAugmentConfig:
    """Each mask's size is drawn evenly up to its limit."""

    enabled: bool = True
    band_masks: int = within(2, 0, 32)
    bands: int = within(16, 1, 128)
    time_masks_per_second: float = within(1.0, 0, 20)
    seconds: float = within(0.1, 0.01, 2)


@dataclass(frozen=True)
class LanguageModelConfig:
    """An n-gram model of characters, and how the beam search uses it."""

    order: int = within(5, 1, 8)
    weight: float = within(0.3, 0, 10)
    bonus: float = within(0.7, -10, 10)  # nats for each character, against the model's liking for short texts


@dataclass(frozen=True)
class RecognizerConfig:
    model: str = "openai/whisper-tiny"  # the Whisper to start from: a hub id or a folder
    frozen_layers: int = within(1, 0, 64)  # of its encoder, from the input up
    whisper_lr_ratio: float = within(0.05, 0, 1)  # of the learning rate; the new head has all of it
    ctc_weight: float = within(0.5, 0, 1)  # attention has the rest
    language: str | None = None  # a Whisper code such as en or tr; detected if not given
    transcriber: str | None = "openai/whisper-small"  # labels recordings that have no text; null skips them
    encoding: str | None = None  # of the text files that are not Unicode
    beams: int = within(8, 2, 100)
    scored_clips: int = within(64, 1)  # the most from each validation set that a preview decodes
    head: HeadConfig = HeadConfig()
    augment: SpecAugmentConfig = SpecAugmentConfig()
    language_model: LanguageModelConfig = LanguageModelConfig()

    def __post_init__(self) -> None:
        check_encoding(self.encoding)

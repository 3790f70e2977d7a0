"""Mel spectrograms to audio."""

from melisma.config import MelConfig, VocoderConfig
from melisma.models.vocoders.interface import Position, Vocoder
from melisma.models.vocoders.weightless import WeightlessVocoder

__all__ = ["Position", "Vocoder", "build_vocoder"]


def build_vocoder(config: VocoderConfig, mel: MelConfig) -> Vocoder:
    return WeightlessVocoder(mel, config.rounds)

"""Mel spectrograms to audio."""

from melisma.models.vocoders.choice import ChosenVocoder, build_vocoder
from melisma.models.vocoders.interface import Position, Vocoder

__all__ = ["ChosenVocoder", "Position", "Vocoder", "build_vocoder"]

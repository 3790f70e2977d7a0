"""Mel spectrograms to audio."""

from melisma.models.vocoders.interface import Position, Vocoder

__all__ = ["Position", "Vocoder"]

"""The synthesisers of a conversion, by the excitation that each one is."""

from melisma.config import MelConfig
from melisma.models.synthesisers.interface import PlainPulses, Synthesiser
from melisma.models.synthesisers.singer import SingerPulses
from melisma.models.synthesisers.source import SourceFilter
from melisma.models.vocoders.weightless import WeightlessVocoder


def weightless_synthesisers(mel: MelConfig, rounds: int = 0) -> dict[str, Synthesiser]:
    vocoder = WeightlessVocoder(mel, rounds)
    return {"singer": SingerPulses(vocoder), "source": SourceFilter(vocoder), "pulses": PlainPulses(vocoder)}

"""What is filtered into the voice: the song's own waveform moved to the wanted pitch, or else pulses and noise."""

from melisma.config import WEIGHTLESS
from melisma.dsp.bandwidth import RESAMPLER_PASSBAND
from melisma.errors import MelismaError
from melisma.inference.analysis import Song
from melisma.inference.controls import ExcitationChoice
from melisma.inference.stages import SourceFilterStage
from melisma.io.console import log
from melisma.models.vocoders.interface import Vocoder
from melisma.models.vocoders.weightless import WeightlessVocoder

# Past these the source has lost its lead over pulses. See docs/figures.md.
MAX_SOURCE_SHIFT = 24.0  # semitones, either way
MAX_BACKGROUND_DB = -25.0  # against the singing


def check_excitation(choice: ExcitationChoice, vocoder: Vocoder) -> None:
    if choice == "source" and not isinstance(vocoder, WeightlessVocoder):
        raise MelismaError(f"A neural vocoder makes its own excitation. For the source's, add --vocoder {WEIGHTLESS}.")


def automatic_excitation(song: Song, shift: float) -> ExcitationChoice:
    if abs(shift) > MAX_SOURCE_SHIFT:
        reason = f"a shift of {shift:+g} is too large for its own waveform"
    elif song.profile and song.profile.background_db > MAX_BACKGROUND_DB:
        reason = f"its background is only {-song.profile.background_db:.0f} dB below the singing"
    elif song.profile and song.profile.is_reverberant:
        reason = "its notes ring on, as in reverb"
    else:
        return "source"
    log.info(f"Synthesising {song.meta.source.name} from pulses, since {reason}.")
    return "pulses"


def source_filter_for(song: Song, pulses: WeightlessVocoder, singer_bandwidth_hz: float) -> SourceFilterStage:
    rate = song.meta.source.sample_rate
    bandwidth_hz = song.profile.bandwidth_hz if song.profile else min(rate, pulses.mel.sample_rate) / 2
    return source_filter_for_band(pulses, rate, bandwidth_hz, singer_bandwidth_hz)


def source_filter_for_band(
    pulses: WeightlessVocoder, source_rate: int, bandwidth_hz: float, singer_bandwidth_hz: float
) -> SourceFilterStage:
    """One that fills in what lies between the source's bandwidth and the singer's."""
    passband_hz = RESAMPLER_PASSBAND * min(source_rate, pulses.mel.sample_rate) / 2
    return SourceFilterStage(pulses, bandwidth_hz, bandwidth_hz < min(singer_bandwidth_hz, passband_hz))

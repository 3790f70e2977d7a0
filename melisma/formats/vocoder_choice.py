"""From the name that a user gives to a vocoder that fits their voice."""

from dataclasses import dataclass, replace
from pathlib import Path

from melisma.config import WEIGHTLESS, MelConfig, VocoderConfig
from melisma.errors import MelismaError
from melisma.formats.vocoder import VOCODER_PLACE, locate_vocoder, read_vocoder, save_vocoder
from melisma.io.tensors import copy_once, fingerprint
from melisma.models.vocoders.interface import NeuralVocoder, Vocoder
from melisma.models.vocoders.weightless import WeightlessVocoder


@dataclass(frozen=True)
class ChosenVocoder:
    config: VocoderConfig  # with a hub vocoder's revision filled in
    vocoder: Vocoder

    @classmethod
    def load(cls, config: VocoderConfig, mel: MelConfig | None = None) -> "ChosenVocoder":
        """`mel` is the voice's. Without one, the vocoder has its own."""
        if config.name == WEIGHTLESS:
            return cls(config, WeightlessVocoder(mel or MelConfig(), config.rounds))
        if config.rounds:
            raise MelismaError(
                f"Only the {WEIGHTLESS} vocoder takes rounds, and this is {config.name}. Leave them out."
            )
        try:
            found = locate_vocoder(config.name, config.revision)
        except MelismaError as error:
            raise MelismaError(f"{error} The built-in vocoder is called {WEIGHTLESS}.") from None
        vocoder = read_vocoder(found.folder)
        check_mel(config.name, vocoder.mel, mel or vocoder.mel)
        return cls(replace(config, revision=found.revision), vocoder)

    def store_in(self, voice: Path) -> VocoderConfig:
        """The settings by which a voice names this vocoder. One that is not on the hub is copied into the voice."""
        if self.config.revision or not isinstance(vocoder := self.vocoder, NeuralVocoder):
            return self.config
        source = f"{fingerprint(vocoder)} {vocoder.mel} {vocoder.config}"
        copy_once(voice / VOCODER_PLACE, source, lambda copy: save_vocoder(copy, vocoder))
        return VocoderConfig(VOCODER_PLACE)


def build_vocoder(config: VocoderConfig, mel: MelConfig | None = None) -> Vocoder:
    return ChosenVocoder.load(config, mel).vocoder


def check_mel(name: str, own: MelConfig, voices: MelConfig) -> None:
    ours, theirs = (
        vars(replace(mel, window_size=mel.window_size or mel.fft_size, high_hz=mel.high_hz or mel.sample_rate / 2))
        for mel in (own, voices)
    )
    if differences := [f"{key} is {ours[key]:g}, not {theirs[key]:g}" for key in ours if ours[key] != theirs[key]]:
        raise MelismaError(
            f"The vocoder {name} has another mel than the voice: its {'; '.join(differences)}.\n"
            f"Use one with the voice's features.mel, or {WEIGHTLESS}, which fits any."
        )

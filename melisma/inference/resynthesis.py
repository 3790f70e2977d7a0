"""A recording through the mel and a vocoder alone: the best that any voice could sound with that vocoder."""

from pathlib import Path

import torch

from melisma.audio.mel import MelTransform
from melisma.audio.reading import open_audio, start_seconds
from melisma.audio.writing import check_output, write_audio
from melisma.config import FeatureConfig, VocoderConfig
from melisma.features.pitch import PitchTracker
from melisma.formats.vocoder_choice import build_vocoder
from melisma.inference.pipeline import Progress, listen, no_progress, render


class Resynthesizer:
    def __init__(self, vocoder: VocoderConfig, device: torch.device) -> None:
        self.vocoder = build_vocoder(vocoder).to(device)
        self.config, self.device = FeatureConfig(self.vocoder.mel), device
        self.transform = MelTransform(self.config.mel).to(device)
        self.tracker = PitchTracker(self.config.pitch, self.config.mel)

    def __call__(self, source: Path, output: Path, progress: Progress = no_progress) -> None:
        check_output(output, source)
        song = listen(audio := open_audio(source), self.config, self.tracker, progress)
        blocks = render(
            song,
            song.melody,
            lambda audio, _melody, _frame: self.transform(torch.from_numpy(audio).to(self.device)),
            self.vocoder,
            progress=progress,
        )
        write_audio(output, blocks, audio.sample_rate, "Resynthesised by Melisma.", start_seconds(audio))

"""A recording through the mel and a vocoder alone: the best that any voice could sound with that vocoder."""

from pathlib import Path

import torch

from melisma.audio.reading import open_audio, start_seconds
from melisma.audio.writing import write_audio
from melisma.config import FeatureConfig, VocoderConfig
from melisma.features.pitch import PitchTracker
from melisma.formats.vocoder_choice import build_vocoder
from melisma.inference.analysis import Progress, analyse_song, no_progress
from melisma.inference.pipeline import run_stages
from melisma.inference.stages import TrueMelStage, VocoderStage
from melisma.io.ownership import mark_written
from melisma.io.paths import nearest_folder


class Resynthesizer:
    def __init__(self, vocoder: VocoderConfig, device: torch.device) -> None:
        self.vocoder = build_vocoder(vocoder).to(device)
        self.config, self.device = FeatureConfig(self.vocoder.mel), device
        self.mel_stage = TrueMelStage(self.config.mel, device)
        self.transform = self.mel_stage.transform
        self.tracker = PitchTracker(self.config.pitch, self.config.mel)

    def __call__(self, source: Path, output: Path, progress: Progress = no_progress) -> None:
        audio = open_audio(source)
        song = analyse_song(audio, self.config, self.tracker, progress, nearest_folder(output))
        blocks = run_stages(song, song.melody, self.mel_stage, VocoderStage(self.vocoder), progress=progress)
        write_audio(output, blocks, audio.sample_rate, "Resynthesised by Melisma.", start_seconds(audio))
        mark_written(output)

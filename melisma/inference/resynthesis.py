"""A recording through the mel and a vocoder alone: the best that any voice could sound with that vocoder."""

from pathlib import Path

import numpy as np
import torch

from melisma.audio.reading import open_audio, start_seconds
from melisma.audio.writing import write_audio
from melisma.config import FeatureConfig, VocoderConfig
from melisma.config.conversion import Settings
from melisma.features.pitch import PitchTracker
from melisma.formats.vocoder_choice import build_vocoder
from melisma.inference.analysis import Progress, analyse_song, no_progress
from melisma.inference.renderer import Renderer
from melisma.inference.singing import counter, render_span, with_songs_length
from melisma.inference.windows import Curves, FileAnalyser, Windows
from melisma.io.ownership import new_files, writing
from melisma.io.paths import nearest_folder
from melisma.models.synthesisers.interface import VocoderSynthesiser

COMMENT = "Resynthesised by Melisma."


class Resynthesizer:
    def __init__(self, config: VocoderConfig, device: torch.device) -> None:
        vocoder = build_vocoder(config)
        self.config = FeatureConfig(vocoder.mel)
        self.renderer = Renderer(self.config, None, VocoderSynthesiser(vocoder)).to(device)
        self.tracker = PitchTracker(self.config.pitch, self.config.mel)

    def __call__(self, source: Path, output: Path, overwrite: bool = False, progress: Progress = no_progress) -> None:
        audio = open_audio(source)
        with writing(output):
            song = analyse_song(audio, self.config, self.tracker, progress, nearest_folder(output))
        curves, frames = Curves(song.melody, song.melody.pitch, torch.from_numpy(song.profile.rest)), len(song.melody)
        analyser = FileAnalyser(song, curves, Settings(), self.renderer.transform, song.audio(), [])
        windows = Windows(self.config.mel, 1, counter(frames, progress))
        sung = render_span(self.renderer, None, analyser, np.ones(frames, bool), windows)
        blocks = with_songs_length(sung, song, audio.sample_rate)
        with new_files([output], overwrite) as staged:
            write_audio(output, blocks, audio.sample_rate, COMMENT, start_seconds(audio), staged[output])

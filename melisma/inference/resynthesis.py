"""A recording through the mel and a vocoder alone: the best that any voice could sound with that vocoder."""

from pathlib import Path

import numpy as np
import torch

from melisma.audio.reading import open_audio, start_seconds
from melisma.audio.writing import write_audio
from melisma.config import FeatureConfig, VocoderConfig
from melisma.dsp.mel import MelTransform
from melisma.features.pitch import PitchTracker
from melisma.formats.vocoder_choice import build_vocoder
from melisma.inference.analysis import Progress, analyse_song, no_progress
from melisma.inference.chain import (
    Block,
    Chain,
    Map,
    PhaseStage,
    RumbleStage,
    Timing,
    WindowedStage,
)
from melisma.inference.loudness import LoudnessStage
from melisma.inference.singing import counter, windows_at_once, with_songs_length
from melisma.inference.stages import SynthesisStage
from melisma.io.ownership import new_files, writing
from melisma.io.paths import nearest_folder

WINDOWED_STAGES = 3
COMMENT = "Resynthesised by Melisma."


class TrueMelStage(WindowedStage):
    """The source's own mel."""

    makes = "mel"

    def __init__(self, transform: MelTransform, timing: Timing, run: Map) -> None:
        super().__init__(timing, timing.model_context, run)
        self.transform = transform

    def process(self, window: Block) -> np.ndarray:
        audio = torch.from_numpy(window.levelled)
        return self.transform(audio.to(self.transform.window.device)).cpu().numpy()


class Resynthesizer:
    def __init__(self, vocoder: VocoderConfig, device: torch.device) -> None:
        self.vocoder = build_vocoder(vocoder).to(device)
        self.config, self.device = FeatureConfig(self.vocoder.mel), device
        self.transform = MelTransform(self.config.mel).to(device)
        self.tracker = PitchTracker(self.config.pitch, self.config.mel)

    def __call__(self, source: Path, output: Path, overwrite: bool = False, progress: Progress = no_progress) -> None:
        audio, timing = open_audio(source), Timing.of_file(self.config.mel)
        with writing(output):
            song = analyse_song(audio, self.config, self.tracker, progress, nearest_folder(output))
        run = windows_at_once(1, counter(WINDOWED_STAGES * len(song.melody), progress))
        chain = Chain(
            timing,
            [RumbleStage(timing.mel), PhaseStage(timing.mel)],
            [TrueMelStage(self.transform, timing, run)],
            [SynthesisStage(self.vocoder, audio.sample_rate, timing, run)],
            [LoudnessStage(timing, run)],
        )
        blocks = with_songs_length(chain.over(song.block(), song.audio()), song, audio.sample_rate)
        with new_files([output], overwrite) as staged:
            write_audio(output, blocks, audio.sample_rate, COMMENT, start_seconds(audio), staged[output])

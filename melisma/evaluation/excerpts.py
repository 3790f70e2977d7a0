"""Compressed excerpts of audio and their spectrograms, small enough to embed in a report."""

import io
from dataclasses import dataclass

import numpy as np
import soundfile

from melisma.audio.melody import Melody
from melisma.evaluation.pictures import Panel, draw
from melisma.evaluation.scorer import EVALUATION_FEATURES, Measured
from melisma.io.pages import data_url, figure_url

SECONDS = 15
PEAK = 0.9


@dataclass(frozen=True)
class Excerpt:
    sound_url: str
    mel: np.ndarray
    melody: Melody

    @classmethod
    def of(cls, sound: Measured) -> "Excerpt":
        mel = EVALUATION_FEATURES.mel
        audio, frames, file = sound.audio[: SECONDS * mel.sample_rate], round(SECONDS * mel.frame_rate), io.BytesIO()
        soundfile.write(file, audio / max(np.abs(audio).max() / PEAK, 1), mel.sample_rate, format="MP3")
        return cls(
            data_url(file.getvalue(), "audio/mpeg"), sound.mel[:frames].astype(np.float16), sound.melody[:frames]
        )


def picture_url(excerpts: dict[str, Excerpt]) -> str:
    panels = [Panel(title, excerpt.mel.astype(np.float32), excerpt.melody) for title, excerpt in excerpts.items()]
    return figure_url(draw(panels, EVALUATION_FEATURES.mel), "jpeg")

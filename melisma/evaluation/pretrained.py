"""The pretrained scoring models: a recogniser for the words, a speaker model for the timbre, and DNSMOS."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import soxr
import torch

from melisma.asr.recognizers import pieces
from melisma.dsp.mel import MelTransform
from melisma.errors import MelismaError, first_line
from melisma.io.console import log
from melisma.io.hub import locate_model
from melisma.io.paths import short_name, without_folders
from melisma.io.pretrained import load_pretrained
from melisma.io.tensors import WEIGHTS, load_tensors, with_weights
from melisma.models import xvector
from melisma.modules.whisper import SAMPLE_RATE

T = TypeVar("T")
SpeakerModel = Callable[[np.ndarray, int], np.ndarray]  # audio and its rate to a unit vector
BUILT_IN, TIMBRE_FOLDER = "built-in", Path(__file__).parent / "timbre_model"
MOS_SECONDS = 9.01  # that DNSMOS hears at a time


@dataclass(frozen=True)
class NotMeasured:
    reason: str


def if_available(load: Callable[[str], T], name: str | None, what: str) -> T | NotMeasured:
    """A model that cannot be loaded leaves its scores unmeasured, and stops nothing."""
    if name is None or name == "none":
        return NotMeasured(f"no model was asked for the {what}")
    try:
        return load(name)
    except MelismaError as error:
        reason = " ".join(str(error).split())
    except Exception as error:  # transformers raises many kinds for a model of the wrong sort
        reason = f"{name} could not be loaded ({first_line(error)})."
    log.warning(f"Not measuring the {what}: {reason}")
    return NotMeasured(without_folders(reason.replace(name, short_name(name))))  # it goes into reports


def naturalness(audio: np.ndarray, sample_rate: int) -> float:
    """The mean opinion score that DNSMOS P.808 predicts. A short clip is repeated to fill its window."""
    from speechmos import dnsmos

    speech, size = soxr.resample(audio, sample_rate, SAMPLE_RATE), int(MOS_SECONDS * SAMPLE_RATE)
    speech /= max(np.abs(speech).max(), 1)
    starts = np.linspace(0, max(len(speech) - size, 0), -(-len(speech) // size)).astype(int)
    return float(np.mean([dnsmos.run(np.resize(speech[start:], size), SAMPLE_RATE)["p808_mos"] for start in starts]))


def load_speaker_model(name: str, device: torch.device) -> SpeakerModel:
    return BuiltInSpeakerEncoder() if name == BUILT_IN else SpeakerEncoder(name, device)


class BuiltInSpeakerEncoder:
    def __init__(self) -> None:
        self.model = with_weights(xvector.XVector, load_tensors(TIMBRE_FOLDER / WEIGHTS), TIMBRE_FOLDER / WEIGHTS)
        self.transform = MelTransform(xvector.MEL)

    @torch.no_grad()
    def __call__(self, audio: np.ndarray, sample_rate: int) -> np.ndarray:
        mel = xvector.active_frames(soxr.resample(audio, sample_rate, xvector.MEL.sample_rate), self.transform)
        return centre([self.model(mel[None])[0].numpy()])


class SpeakerEncoder:
    """An x-vector model of transformers."""

    def __init__(self, name: str, device: torch.device) -> None:
        import transformers

        folder = locate_model(name).folder
        self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
        self.model = load_pretrained("AutoModelForAudioXVector", folder).to(device)

    @torch.no_grad()
    def __call__(self, audio: np.ndarray, sample_rate: int) -> np.ndarray:
        """A unit vector."""
        inputs = (self.extractor(p, sampling_rate=SAMPLE_RATE, return_tensors="pt") for p in pieces(audio, sample_rate))
        return centre([self.model(**each.to(self.model.device)).embeddings[0].cpu().numpy() for each in inputs])


def centre(vectors: list[np.ndarray]) -> np.ndarray:
    """The mean direction."""
    total = np.sum([vector / np.linalg.norm(vector) for vector in np.array(vectors, float)], axis=0)
    return total / np.linalg.norm(total)

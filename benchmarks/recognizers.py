"""The recognisers' own error rates, on a folder of short English recordings that each have their sentence in a .txt."""

import argparse
from pathlib import Path

import numpy as np
import torch

from melisma.asr.error_rates import error_rates
from melisma.asr.finetuned import TrainedRecognizer
from melisma.asr.lyrics import lyrics_beside
from melisma.asr.recognizers import Recognizer
from melisma.audio.folders import audio_files
from melisma.audio.reading import open_audio
from melisma.config import RecognizerConfig
from melisma.evaluation.pretrained import load_recognizer
from melisma.evaluation.scoring import YARDSTICK, levelled
from melisma.io.devices import pick_device

MODELS = ("openai/whisper-base", "facebook/wav2vec2-base-960h")


@torch.no_grad()
def decodings(recognizer: Recognizer, audio: np.ndarray) -> dict[str, str]:
    if isinstance(recognizer, TrainedRecognizer):
        return recognizer.readings(next(recognizer.pieces(audio, YARDSTICK.mel.sample_rate)), RecognizerConfig().beams)
    return {"greedy": recognizer(audio, YARDSTICK.mel.sample_rate, "en").text}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    args = parser.parse_args()
    clips = [
        (words.text, levelled(open_audio(file))) for file in audio_files(args.folder) if (words := lyrics_beside(file))
    ]
    for name in args.models:
        recognizer = load_recognizer(name, pick_device())
        heard = [decodings(recognizer, audio) for _, audio in clips]
        for how in heard[0]:
            rates = error_rates((text, each[how]) for (text, _), each in zip(clips, heard, strict=True))
            print(f"{name}, {how}, {len(clips)} clips: WER {rates['wer']:.3f}, CER {rates['cer']:.3f}")


if __name__ == "__main__":
    main()

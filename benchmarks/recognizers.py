"""The recognisers' own error rates, on a folder of short English recordings that each have their sentence in a .txt."""

import argparse
from pathlib import Path

import numpy as np
import torch

from melisma.asr.error_rates import error_rates
from melisma.asr.finetuned import FineTunedRecognizer
from melisma.asr.lyrics import lyrics_beside
from melisma.asr.recognizers import Recognizer
from melisma.audio.folders import audio_files
from melisma.audio.reading import open_audio
from melisma.config import RecognizerConfig
from melisma.evaluation.scorer import EVALUATION_FEATURES, levelled
from melisma.formats.recognizer import load_recognizer
from melisma.io.devices import pick_device

MODELS = ("openai/whisper-base", "facebook/wav2vec2-base-960h")


@torch.no_grad()
def decodings(recognizer: Recognizer, audio: np.ndarray) -> dict[str, str]:
    if isinstance(recognizer, FineTunedRecognizer):
        return recognizer.decodings(
            next(recognizer.pieces(audio, EVALUATION_FEATURES.mel.sample_rate)), RecognizerConfig().beams
        )
    return {"greedy": recognizer(audio, EVALUATION_FEATURES.mel.sample_rate, "en").text}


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
        texts = [decodings(recognizer, audio) for _, audio in clips]
        for how in texts[0]:
            rates = error_rates((text, each[how]) for (text, _), each in zip(clips, texts, strict=True))
            print(f"{name}, {how}, {len(clips)} clips: WER {rates['wer']:.3f}, CER {rates['cer']:.3f}")


if __name__ == "__main__":
    main()

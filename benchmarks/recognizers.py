"""The recognisers' own error rates, on a folder of English recordings that each have their sentence in a .txt."""

import argparse
from pathlib import Path

from melisma.audio.folders import audio_files
from melisma.audio.reading import open_audio
from melisma.devices import pick_device
from melisma.evaluation.listeners import load_recognizer
from melisma.evaluation.scoring import YARDSTICK, levelled
from melisma.evaluation.words import error_rates, lyrics_beside

MODELS = (("openai/whisper-base", 1), ("facebook/wav2vec2-base-960h", 1), ("facebook/wav2vec2-base-960h", 8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    files = audio_files(parser.parse_args().folder)
    clips = [(words.text, levelled(open_audio(file))) for file in files if (words := lyrics_beside(file))]
    for name, beams in MODELS:
        recognizer = load_recognizer(name, pick_device(), beams)
        rates = error_rates((text, recognizer(audio, YARDSTICK.mel.sample_rate, "en").text) for text, audio in clips)
        print(f"{name}, beam {beams}, {len(clips)} clips: WER {rates['wer']:.3f}, CER {rates['cer']:.3f}")


if __name__ == "__main__":
    main()

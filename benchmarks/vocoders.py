"""Vocoders side by side: speed, and scores on true mels and on a voice's.

DATA holds train/<singer>/, test/ and sources/. A VOCODER is a number, for the weightless one with that many rounds, or
a folder or a hub id. The time is the vocoder's alone, for one block of a song.
"""

import argparse
import tempfile
from pathlib import Path

import torch
from harness import add_judge, hardware, judge, melisma, seconds

from melisma.config import WEIGHTLESS, MelConfig, PitchConfig, VocoderConfig
from melisma.data.synthetic import SINGERS, sing
from melisma.dsp.mel import MelTransform
from melisma.features.pitch import PitchTracker
from melisma.formats.vocoder_choice import build_vocoder
from melisma.inference.windows import WINDOW_SECONDS
from melisma.io.devices import pick_device

TIMED_SECONDS = 3.0  # of repeats, for a vocoder that is quick enough


@torch.no_grad()
def speed(config: VocoderConfig) -> float:
    """In times real time."""
    vocoder, audio = build_vocoder(config, MelConfig()).to(pick_device()), sing(SINGERS["alto"], 0, WINDOW_SECONDS)
    mel = MelTransform(vocoder.mel)(torch.from_numpy(audio)).to(vocoder.device)
    melody = PitchTracker(PitchConfig(), vocoder.mel)(audio)
    first = seconds(lambda: vocoder(mel, melody))
    return WINDOW_SECONDS / seconds(lambda: vocoder(mel, melody), runs=1 + int(TIMED_SECONDS / first))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("vocoders", nargs="+", metavar="VOCODER")
    add_judge(parser)
    parser.add_argument("--voice", help="to score conversions with")
    args = parser.parse_args()
    lines = [f"{hardware()}, on {pick_device()}"]
    for name in args.vocoders:
        config = VocoderConfig(WEIGHTLESS, int(name)) if name.isdecimal() else VocoderConfig(name)
        options = ["--vocoder", config.name, "--rounds", config.rounds]
        lines.append(f"{name}: {speed(config):.1f}x real time")
        with tempfile.TemporaryDirectory() as out:
            melisma("resynthesize", args.data / "test", "-o", out, *options)
            lines.append(f"  true mels: {judge(args.judge, 'copy', args.data / 'test', out)}")
            if args.voice:
                for singer in (path.name for path in (args.data / "train").iterdir() if path.is_dir()):
                    folders = [args.data / "sources", "-o", Path(out, singer)]
                    melisma("convert", args.voice, *folders, "--singer", singer, *options)
                lines.append(f"  conversions: {judge(args.judge, 'conversion', out, '--singing', args.data)}")
    print("\n".join(lines))


if __name__ == "__main__":
    main()

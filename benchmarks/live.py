"""A stream's latency, its compute time on one core, and what it loses against converting files.

DATA holds train/<singer>/ and sources/. Each song is sung live with the shift that its file conversion chose.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import soundfile
import torch
from harness import add_judge, hardware, judge

from melisma import Voice
from melisma.audio.folders import audio_files
from melisma.inference.live.stream import Stream
from melisma.io.allocator import keep_freed_memory

CLICK_RATES = (16_000, 44_100, 48_000)


def click_ms(stream: Stream) -> float:
    rate = stream.sample_rate
    audio = np.zeros(rate, np.float32)
    audio[rate // 2] = 0.5
    return 1000 * float(np.abs(stream.process(audio)).argmax() - rate // 2) / rate


def sung_live(stream: Stream, audio: np.ndarray, loads: list[float]) -> np.ndarray:
    """In time with `audio`. Each block's compute time over its length is added to `loads`."""
    size, parts = round(stream.block_size), []
    longer = np.concatenate([audio, np.zeros((stream.latency + size, audio.shape[1]), np.float32)])
    for start in range(0, len(longer) - size, size):
        began = time.perf_counter()
        parts.append(stream.process(longer[start : start + size]))
        loads.append((time.perf_counter() - began) * stream.sample_rate / size)
    return np.concatenate(parts)[stream.latency :][: len(audio)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voice", help="one trained on DATA/train")
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/live"))
    parser.add_argument("--block-ms", type=float)
    parser.add_argument("--lookahead-ms", type=float)
    add_judge(parser)
    args = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()  # as the commands do
    voice, loads = Voice.load(args.voice, "cpu"), list[float]()

    def stream(rate: int, singer: str, shift: float = 0) -> Stream:
        return voice.stream(rate, singer, shift, block_ms=args.block_ms, lookahead_ms=args.lookahead_ms)

    for singer in voice.singers:
        (args.out / "live" / singer).mkdir(parents=True, exist_ok=True)
        for song in audio_files(args.data / "sources"):
            shift = voice.convert_file(song, args.out / "file" / singer / f"{song.stem}.wav", singer).shift
            audio, rate = soundfile.read(song, dtype="float32", always_2d=True)
            sung = sung_live(stream(rate, singer, shift), audio, loads)
            soundfile.write(args.out / "live" / singer / f"{song.stem}.wav", sung, rate, "FLOAT")
    print(f"one of {hardware()}")
    for rate in CLICK_RATES:
        print(f"a click at {rate} Hz comes {click_ms(stream(rate, voice.singers[0])):.1f} ms late")
    print("compute over audio time: median {:.2f}, 99th percentile {:.2f}".format(*np.percentile(loads, [50, 99])))
    for kind in ("file", "live"):
        print(kind, judge(args.judge, "conversion", args.out / kind, "--singing", args.data))


if __name__ == "__main__":
    main()

"""A stream's latency, its compute time on one core, and what it loses against converting files.

DATA is identity.py's: every singer's source is sung as each other singer of the same range, from a reference. With
--release, an earlier checkout's stream takes turns with this one's.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
import torch
from harness import add_judge, hardware, judge

from melisma import Voice
from melisma.audio.folders import audio_files
from melisma.inference.live.stream import Stream
from melisma.io.allocator import keep_freed_memory

RATE, CLICK_RATES, TURNS = 44_100, (16_000, 44_100, 48_000), 4


def click_ms(stream: Stream) -> float:
    rate = stream.sample_rate
    audio = np.zeros(rate, np.float32)
    audio[rate // 2] = 0.5
    return 1000 * float(np.abs(stream.process(audio)).argmax() - rate // 2) / rate


def sung_live(stream: Stream, audio: np.ndarray, loads: list[float]) -> np.ndarray:
    """In time with mono `audio`. Each block's compute time over its length is added to `loads`."""
    size, parts = round(stream.block_size), []
    longer = np.pad(audio, (0, stream.latency + size))
    for start in range(0, len(longer) - size, size):
        began = time.perf_counter()
        parts.append(stream.process(longer[start : start + size]))
        loads.append((time.perf_counter() - began) * stream.sample_rate / size)
    return np.concatenate(parts)[stream.latency :][: len(audio)]


def read(path: Path) -> np.ndarray:
    audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(audio.mean(1), rate, RATE)


def take_turns(voice: Voice, reference: Path, song: Path, options: dict[str, Any]) -> None:
    """For each line of input, stream the song and convert it as a file, and print what that took."""
    stream, audio = voice.stream(RATE, reference=reference, shift=12, **options), read(song)
    for _ in sys.stdin:
        sung_live(stream, audio, loads := list[float]())
        began = time.perf_counter()
        voice.convert(audio, RATE, reference=reference, shift=12)
        print(json.dumps([stream.latency, time.perf_counter() - began, loads]), flush=True)


def compare(checkouts: list[Path], song: Path) -> None:
    with ExitStack() as stack:
        workers = []
        for checkout in checkouts:
            env = os.environ | {"PYTHONPATH": str(checkout.absolute()), "OMP_NUM_THREADS": "1"}
            own = sys.argv[1:] if checkout is checkouts[0] else [sys.argv[1], f"--song={song}"]
            command, pipe = [sys.executable, __file__, *own, "--worker"], subprocess.PIPE
            workers.append(stack.enter_context(subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, text=True)))

        def turn(worker: subprocess.Popen[str]) -> tuple[int, float, list[float]]:
            assert worker.stdout
            print(file=worker.stdin, flush=True)
            return json.loads(next(line for line in worker.stdout if line.startswith("[")))

        turns = [[turn(worker) for worker in workers] for _ in range(1 + TURNS)][1:]
    for checkout, own_turns in zip(checkouts, zip(*turns, strict=True), strict=True):
        latencies, seconds, loads = zip(*own_turns, strict=True)
        print(
            f"{checkout.name}: latency {1000 * latencies[0] / RATE:.0f} ms; a file in {np.median(seconds):.2f} s; "
            "load: median {:.3f}, 99th percentile {:.3f}".format(*np.percentile(np.concatenate(loads), [50, 99]))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--song", type=Path, help="to time, in place of scoring; about 30 s long")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier commit")
    parser.add_argument("--out", type=Path, default=Path("runs/live"))
    parser.add_argument("--block-ms", type=float)
    parser.add_argument("--lookahead-ms", type=float)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    add_judge(parser)
    args = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()  # as the commands do
    voice, references = Voice.load("base", "cpu"), audio_files(args.data / "references")
    options = {"block_ms": args.block_ms, "lookahead_ms": args.lookahead_ms}
    if args.worker:
        return take_turns(voice, references[0], args.song, options)
    print(f"one of {hardware()}")
    for rate in CLICK_RATES:
        late = click_ms(voice.stream(rate, reference=references[0], **options))
        print(f"a click at {rate} Hz comes {late:.1f} ms late")
    if args.song:
        return compare([Path(__file__).parent.parent.absolute(), *filter(None, [args.release])], args.song)
    for reference in references:
        singer, group = voice.singer_record(reference=reference), reference.stem.partition("-")[0]
        for song in audio_files(args.data / "sources"):
            if song.stem != reference.stem and song.stem.startswith(group):
                audio, rate = soundfile.read(song, dtype="float32")
                made = {"file": voice.convert(audio, rate, singer, 0)}
                made["live"] = sung_live(voice.stream(rate, singer, **options), audio, [])
                for kind, sung in made.items():
                    (folder := args.out / kind / reference.stem).mkdir(parents=True, exist_ok=True)
                    soundfile.write(folder / f"{song.stem}.wav", sung, rate, "FLOAT")
    for kind in ("file", "live"):
        print(kind, judge(args.judge, "identity", args.out / kind, "--voices", args.data))
    return None


if __name__ == "__main__":
    main()

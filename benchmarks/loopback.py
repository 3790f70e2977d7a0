"""`melisma live` from its input to its output, through a PulseAudio server of its own: the delay, and the dropouts.

One null sink carries the song on its left and the converted voice on its right, so that one recording holds both in
step. It needs pulseaudio and libasound2-plugins.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub.constants
import numpy as np
import soundfile
import soxr
from harness import hardware, melisma_command
from scipy.signal import correlate

RATE, STEP = 44_100, 44  # the levels that are compared are those of each millisecond
WINDOW_SECONDS, LONGEST_MS = 10, 500
MODULES = (
    f"module-null-sink sink_name=loop rate={RATE} format=float32le norewinds=1",
    "module-remap-sink sink_name=song master=loop master_channel_map=front-left channel_map=mono remix=no",
    "module-remap-sink sink_name=speakers master=loop master_channel_map=front-right channel_map=mono remix=no",
    "module-remap-source source_name=mic master=loop.monitor master_channel_map=front-left channel_map=mono remix=no",
)


@contextmanager
def running(command: list[Any], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def delays_ms(recording: Path) -> np.ndarray:
    """For each window, the lag at which the changes of level agree best."""
    samples = np.memmap(recording, "<f4", "r")
    size, found = WINDOW_SECONDS * RATE // STEP * STEP * 2, []
    for start in range(0, len(samples) - size, size):
        power = np.square(samples[start : start + size]).reshape(-1, STEP, 2).mean(1)
        levels = [np.log(np.convolve(each, np.hanning(25), "same") / each.mean() + 0.01) for each in power.T]
        source, sung = (each[20:] - each[:-20] for each in levels)
        found.append(correlate(sung, source)[len(source) - 1 :][:LONGEST_MS].argmax() * 1000 * STEP / RATE)
    return np.array(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `melisma live`.")
    parser.add_argument("voice")
    parser.add_argument("song", type=Path, help="sung over and over")
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--busy", type=int, default=0, metavar="N", help="processes that compute beside it")
    args, options = parser.parse_known_args()
    audio, rate = soundfile.read(args.song, dtype="float32", always_2d=True)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        song = np.resize(soxr.resample(audio.mean(1), rate, RATE), round(60 * args.minutes * RATE))
        soundfile.write(home / "song.wav", song, RATE)
        (home / ".asoundrc").write_text("".join(f"pcm.{n} {{ type pulse device {n} }}\n" for n in ("mic", "speakers")))
        own = dict.fromkeys(["HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"], str(home))
        env = os.environ | own | {"PULSE_SERVER": f"unix:{home}/socket", "HF_HOME": huggingface_hub.constants.HF_HOME}
        loads = [f"--load={each}" for each in (*MODULES, f"module-native-protocol-unix socket={home}/socket")]
        server = ["pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no", *loads]
        stack.enter_context(running(server, env=env, stderr=subprocess.DEVNULL))
        while not (home / "socket").exists():
            time.sleep(0.05)
        for _ in range(args.busy):
            stack.enter_context(running([sys.executable, "-c", "while True: pass"]))
        command = melisma_command("live", args.voice, "--input=mic", "--output=speakers", f"--rate={RATE}", *options)
        log = stack.enter_context((home / "log").open("w"))
        live = stack.enter_context(running(command, env=env, stdin=subprocess.PIPE, stdout=log, stderr=log))
        while (home / "log").read_text().count("dropouts") < 2:
            if live.poll() is not None:
                sys.exit((home / "log").read_text())
            time.sleep(0.2)
        raw = ["--device=loop.monitor", "--format=float32le", f"--rate={RATE}", "--channels=2", "--raw"]
        with running(["parec", *raw, "--latency-msec=200", home / "heard"], env=env):
            subprocess.run(["paplay", "--device=song", home / "song.wav"], env=env, check=True)
        status = re.findall(
            r"load +(\d+)% \| latency (\d+) ms \| dropouts (\d+) \| buffer (\d+) ms", (home / "log").read_text()
        )
        load, shown, dropouts, buffer = np.array(status, int).T
        print(f"{hardware()}, {args.minutes:g} minutes beside {args.busy} busy processes")
        delays = np.percentile(delays_ms(home / "heard"), [50, 0, 100])
        print("in to out: median {:.0f} ms, from {:.0f} to {:.0f}".format(*delays))
        medians = np.median([shown, buffer, load], 1)
        print("it showed {:.0f} ms with a buffer of {:.0f} ms, at a load of {:.0f}%".format(*medians))
        print(f"dropouts: {dropouts[-1] - dropouts[1]}, after {dropouts[1]} while it started")


if __name__ == "__main__":
    main()

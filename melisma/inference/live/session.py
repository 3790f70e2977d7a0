"""Running a stream between two audio devices, or two pipes."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from melisma.audio.devices import Device, opened
from melisma.errors import MelismaError
from melisma.inference.live.relay import Relay, Status
from melisma.inference.live.stream import Stream
from melisma.io.console import log

DEVICE_BLOCK_SECONDS = 0.006  # at most; a whole number of them make a step, so that none waits for the next
IDLE_SECONDS, STATUS_SECONDS = 0.001, 0.25
OPENED_INPUTS = 8  # a sound server mixes its inputs down for a client that opens fewer than it has
GONE_SECONDS = 3.0  # without a callback
HIGH_LOAD, SETTLED_SECONDS, ADVICE_DROPOUTS = 0.9, 2.0, 5
PCM_FORMATS = {"s16le": ("<i2", 2**15), "f32le": ("<f4", 1)}  # the type, and its full scale

Report = Callable[[Status, float], None]  # also given the whole latency, in seconds


def run_devices(
    stream: Stream, source: Device, sink: Device, channel: int, buffer_seconds: float | None, report: Report
) -> None:
    """Until it is interrupted. The input's `channel` counts from 0, and the output is the same on left and right."""
    relay, stop = Relay(stream, sink.sample_rate, buffer_seconds), threading.Event()
    calls, lost = {source: time.monotonic(), sink: time.monotonic()}, {source: 0, sink: 0}
    step_seconds = stream.block_size / stream.sample_rate
    seconds = step_seconds / math.ceil(step_seconds / DEVICE_BLOCK_SECONDS)
    mono = np.zeros(round(seconds * sink.sample_rate), np.float32)

    def capture(block: np.ndarray, has_lost: bool) -> None:
        calls[source], lost[source] = time.monotonic(), lost[source] + has_lost
        relay.capture(block[:, channel])

    def play(block: np.ndarray, has_lost: bool) -> None:
        calls[sink], lost[sink] = time.monotonic(), lost[sink] + has_lost
        relay.play(mono[: len(block)])
        block[:] = mono[: len(block), None]

    def convert() -> None:
        while not stop.is_set():
            if not relay.work():
                time.sleep(IDLE_SECONDS)

    with (
        ThreadPoolExecutor(1) as pool,
        opened(sink, min(sink.channels, 2), seconds, play) as output,
        opened(source, max(min(source.channels, OPENED_INPUTS), channel + 1), seconds, capture) as microphone,
    ):
        worker, began, has_advised = pool.submit(convert), time.monotonic(), False
        latency = stream.latency / stream.sample_rate + microphone.latency + output.latency
        try:
            while not worker.done():
                time.sleep(STATUS_SECONDS)
                for device, running in ((source, microphone), (sink, output)):
                    if not running.active or time.monotonic() - calls[device] > GONE_SECONDS:
                        raise MelismaError(f"The {device.kind} device {device.name} went away. Connect it again.")
                status = relay.status()
                report(replace(status, dropouts=status.dropouts + sum(lost.values())), latency + status.buffer_seconds)
                if (
                    not has_advised
                    and time.monotonic() - began > SETTLED_SECONDS
                    and (advice := advice_on(status, stream))
                ):
                    log.warning(advice)
                    has_advised = True
            worker.result()
        finally:
            stop.set()


def advice_on(status: Status, stream: Stream) -> str | None:
    block_ms = 1000 * stream.block_size / stream.sample_rate
    if status.load > HIGH_LOAD:
        return (
            f"This machine cannot keep up: a block takes {status.load:.1f} times its length. Close other programs, "
            f"leave out --steps and --guidance, or use --block-ms {block_ms * max(2 * status.load, 2):.0f}."
        )
    if status.dropouts >= ADVICE_DROPOUTS:
        return f"Blocks are often late. Close other programs, or use --buffer-ms {2000 * status.buffer_seconds:.0f}."
    return None


def run_pipe(stream: Stream, source: BinaryIO, sink: BinaryIO, pcm: str) -> None:
    """Raw mono samples, until they end. The end is sung too, so the output is longer by the latency."""
    dtype, full_scale = PCM_FORMATS[pcm]
    width, partial = np.dtype(dtype).itemsize, b""

    def write(block: np.ndarray) -> None:
        audio = stream.process(block) * full_scale
        sink.write(
            (audio if full_scale == 1 else audio.round().clip(-full_scale, full_scale - 1)).astype(dtype).tobytes()
        )
        sink.flush()

    while data := source.read(round(stream.block_size) * width):
        data = partial + data
        whole, partial = data[: len(data) // width * width], data[len(data) // width * width :]
        write(np.frombuffer(whole, dtype).astype(np.float32) / full_scale)
    write(np.zeros(stream.latency, np.float32))
    if partial:
        log.warning(f"The input ended inside a sample. Is it really {pcm}?")
    if stream.bad_samples:
        log.warning(f"{stream.bad_samples} samples were NaN or garbage, and were taken as silence. Is it really {pcm}?")

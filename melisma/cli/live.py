"""`live`."""

import contextlib
import gc
import os
import sys
import threading
import time
from argparse import Namespace
from typing import TYPE_CHECKING

from melisma.cli.options import VOICE, Parser, add_shaping, add_singing, add_timing, conversion_settings
from melisma.errors import MelismaError
from melisma.io.console import discard_output, log, printable, show

if TYPE_CHECKING:
    from melisma.inference.live.relay import Status
    from melisma.inference.live.stream import Stream

PIPE, PIPE_RATE = "-", 44_100
LOG_SECONDS = 2.0  # between status lines that do not go to a terminal
MAX_BUFFER_MS = 2000
SWITCH_SECONDS = 0.0005  # the longest that another thread keeps an audio callback from the interpreter
TYPING = "Type singer NAME, reference FILE, shift N, tune KEY or formant N, and Enter. Ctrl-C stops."


def live_options(parser: Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", nargs="?", help=f"{VOICE}; or base, with --reference")
    parser.flag("--list-devices", help="show the audio devices, and stop")
    where = "a number, a part of a name, or - for raw mono PCM"
    parser.option("--input", metavar="DEVICE", help=f"{where} on stdin", shown="the system's")
    parser.option("--output", metavar="DEVICE", help=f"{where} on stdout", shown="the system's")
    parser.option("--channel", type=int, default=1, metavar="N", help="the input's channel that has the microphone")
    parser.option(
        "--rate", type=int, metavar="HZ", help="the sample rate", shown=f"each device's own; {PIPE_RATE} for PCM"
    )
    parser.option("--pcm", choices=["s16le", "f32le"], default="s16le", help="the format on a pipe")
    add_timing(parser)
    parser.option(
        "--buffer-ms", type=float, metavar="MS", help="the time allowed for converting a block", shown="it adapts"
    )
    add_singing(parser, singer="the voice's only one", shift="0", quick="0")
    add_shaping(parser)
    parser.set_defaults(action=live)


def live(args: Namespace) -> None:
    from melisma.audio.devices import device_list

    if args.list_devices:
        log.info(device_list())
    elif not args.voice:
        raise MelismaError("Name a voice: melisma live VOICE")
    elif (args.input == PIPE) != (args.output == PIPE):
        raise MelismaError("A pipe goes at both ends: --input - --output -. To play it, pipe it on to a player.")
    else:
        with contextlib.suppress(KeyboardInterrupt):  # which is how it is meant to end
            (_on_pipes if args.input == PIPE else _on_devices)(args)


def _open_stream(args: Namespace, sample_rate: int) -> "Stream":
    import torch

    from melisma.config import WEIGHTLESS
    from melisma.inference.voice import Voice

    torch.set_num_threads(1)  # a change of singer must not take the core that the stream is on
    settings = {key: value for key, value in conversion_settings(args).items() if key != "rate"}  # that is the devices'
    return Voice.load(args.voice, "cpu", WEIGHTLESS).stream(sample_rate, **settings)


def _on_pipes(args: Namespace) -> None:
    from melisma.inference.live.session import run_pipe

    if sys.stdin is None or sys.stdin.isatty():
        raise MelismaError("--input - reads raw PCM, and nothing is piped to it. Pipe a recorder or a file into it.")
    if sys.stdout.isatty():
        raise MelismaError("Raw PCM would go to the terminal. Pipe it on to a player, or into a file.")
    sink = sys.stdout.buffer
    with contextlib.redirect_stdout(sys.stderr), open(sys.stdin.fileno(), "rb", 0, closefd=False) as source:
        stream = _open_stream(args, args.rate or PIPE_RATE)
        log.info(f"The output is {stream.latency} samples late, at {stream.sample_rate} Hz.")
        try:
            run_pipe(stream, source, sink, args.pcm)
        except BrokenPipeError:
            discard_output(sink)
            log.info("The program that read the output has stopped.")


def _on_devices(args: Namespace) -> None:
    from melisma.audio.devices import find_device

    source, sink = find_device(args.input, "input", args.rate), find_device(args.output, "output", args.rate)
    if not 1 <= args.channel <= source.channels:
        raise MelismaError(f"{source.name} has channels 1 to {source.channels}, and no channel {args.channel}.")
    if args.buffer_ms is not None and not 0 <= args.buffer_ms <= MAX_BUFFER_MS:
        raise MelismaError(f"--buffer-ms must be from 0 to {MAX_BUFFER_MS}.")
    from melisma.inference.live.session import run_devices

    stream = _open_stream(args, source.sample_rate)
    seconds = None if args.buffer_ms is None else args.buffer_ms / 1000
    log.info(f"From {source.name} at {source.sample_rate} Hz to {sink.name} at {sink.sample_rate} Hz. Wear headphones.")
    log.info(TYPING)
    gc.freeze()  # or a full collection would walk all of torch, for longer than many blocks
    sys.setswitchinterval(SWITCH_SECONDS)
    if sys.stdin is not None:  # or its number has gone to some other file
        threading.Thread(target=_read_changes, args=[stream], daemon=True).start()
    try:
        run_devices(stream, source, sink, args.channel - 1, seconds, _StatusLine(stream))
    finally:
        show("", sys.stdout)


def _read_changes(stream: "Stream") -> None:
    # Unbuffered, since a thread that waits in sys.stdin holds a lock that Python needs in order to exit.
    with open(0, "rb", 0, closefd=False) as keys:
        for line in keys:
            name, _, value = os.fsdecode(line).strip().partition(" ")
            try:
                if name not in {"singer", "reference", "shift", "tune", "formant"}:
                    raise MelismaError(TYPING)
                stream.set(**{name: float(value) if name == "formant" else value.strip()})
                log.info(f"The {name} is now {value.strip()}.")
            except (MelismaError, ValueError) as error:
                log.error(str(error))


class _StatusLine:
    """On a terminal it is drawn in the window's top line, so that it does not run over what is being typed."""

    def __init__(self, stream: "Stream") -> None:
        self.stream, self.next_line = stream, 0.0

    def __call__(self, status: "Status", latency: float) -> None:
        line = printable(
            f"level {status.level_db:4.0f} dBFS | load {status.load:4.0%} | latency {1000 * latency:.0f} ms | "
            f"dropouts {status.dropouts} | buffer {1000 * status.buffer_seconds:.0f} ms | shift {self.stream.shift:+g}"
        )
        if sys.stdout.isatty():
            print(f"\x1b7\x1b[H\x1b[7m{line}\x1b[0m\x1b[K\x1b8", end="", flush=True)
        elif time.monotonic() >= self.next_line:
            self.next_line = time.monotonic() + LOG_SECONDS
            log.info(line)

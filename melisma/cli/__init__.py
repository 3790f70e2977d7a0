"""The command line. Each command imports what it needs when it runs, so that help never waits for torch."""

import argparse
import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence

from melisma import __version__
from melisma.cli.conversion import convert_options, resynthesize_options
from melisma.cli.evaluation import evaluate_options
from melisma.cli.inspection import check_options, info_options
from melisma.cli.live import live_options
from melisma.cli.options import Parser
from melisma.cli.sharing import (
    app_options,
    export_onnx_options,
    export_space_options,
    export_voice_options,
    import_amphion_options,
    import_voice_options,
)
from melisma.cli.training import prepare_options, train_options
from melisma.errors import MelismaError
from melisma.io.console import log, show_log
from melisma.io.endings import recording_ending
from melisma.io.signals import Terminated, termination_raised

SIGNALLED = 128  # a shell's exit status, before the signal's number is added
GC_THRESHOLD = 100_000


COMMANDS = {
    "check": (check_options, "say what is wrong with a vocal, and what to do about it"),
    "train": (train_options, "learn a voice, or what the config names, from a folder of recordings"),
    "prepare": (prepare_options, "extract features and report on the recordings; train does this when needed"),
    "convert": (convert_options, "sing a recording, or a folder of them, in a voice"),
    "live": (live_options, "sing into a microphone, and hear a voice"),
    "info": (info_options, "show a voice's singers, ranges, training, licence and consent"),
    "resynthesize": (resynthesize_options, "pass audio through the vocoder alone"),
    "evaluate": (evaluate_options, "score voices on recordings, and write a report"),
    "app": (app_options, "open a studio in the browser: make voices, and convert with them"),
    "export-onnx": (export_onnx_options, "write a folder that converts with ONNX Runtime, without PyTorch"),
    "export-space": (export_space_options, "write a folder that is ready to upload as a Hugging Face Space"),
    "export-voice": (export_voice_options, "pack a voice into one zip file"),
    "import-voice": (import_voice_options, "unpack such a file, safely"),
    "import-amphion": (import_amphion_options, "make a voice from an Amphion DiffWaveNetSVC experiment"),
}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="melisma", description="Learn a singer's voice, and sing any recording in it.")
    parser.add_argument("--version", action="version", version=f"melisma {__version__}")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (add_arguments, summary) in COMMANDS.items():
        command = choices.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add_arguments(command)
        if arguments and arguments[0] == name:  # on its own, a command's parser lets settings and options mingle
            return command.parse_intermixed_args(arguments[1:], argparse.Namespace(command=name, given=set()))
    return parser.parse_args(arguments or ["--help"])


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the whole process is ours, and collecting as torch loads and unloads takes a second
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed, and the next file that is opened would take its number
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
    args = parse(sys.argv[1:] if arguments is None else arguments)
    is_main = os.environ.get("RANK", "0") == "0"
    show_log(getattr(args, "log_level", "info") if is_main else "error")
    try:
        with recording_ending(), termination_raised():
            args.action(args)
    except MelismaError as error:
        log.error(str(error))
    except OSError as error:
        log.error(f"{error}. Check the path, its permissions and the space on the disk.")
    except KeyboardInterrupt as stop:
        log.error("Interrupted. What was finished is kept.")
        return SIGNALLED + (stop.number if isinstance(stop, Terminated) else signal.SIGINT)
    else:
        return 0
    return 1

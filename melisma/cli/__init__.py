"""The command line's grammar. It imports nothing heavy, so that help is instant; `commands` does the work."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from melisma import __version__
from melisma.errors import MelismaError

INTERRUPTED = 130
VOICE = "a voice's folder, a run's folder or a hub id"
OWN = "the voice's own"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}.\nSee: {self.prog} --help\n")

    def option(self, *flags: str, help: str, shown: str | None = None, **settings: Any) -> None:  # noqa: A002
        """An option whose help ends with its default, or with `shown` where that takes words."""
        note = "required" if settings.get("required") else f"default: {shown or settings['default']}"
        self.add_argument(*flags, help=f"{help} ({note})", **settings)


def _add_run_options(parser: _Parser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="RECORDINGS | key=value",
        help="a folder with a folder for each singer, then any settings (default: two built-in singers)",
    )
    parser.option("--out", metavar="RUN", help="the run's folder, resumed if it exists", shown="runs/<folder's name>")
    parser.option("--config", type=Path, metavar="FILE", help="JSON or YAML settings, or Amphion's", shown="none")
    parser.option("--singer", metavar="NAME", help="take the whole folder for one singer", shown="a singer a folder")
    parser.option("--from", dest="init_from", metavar="VOICE", help="what to fine-tune", shown="from scratch")
    _add_device(parser, default=None)


def _add_device(parser: _Parser, default: str | None = "auto") -> None:
    choices = ["auto", "cpu", "cuda", "mps"]
    parser.option("--device", choices=choices, default=default, help="where to compute", shown="auto")


def _add_vocoder(parser: _Parser, name: str = OWN, rounds: str = OWN) -> None:
    parser.option("--vocoder", metavar="V", help="weightless, or a neural vocoder's folder or hub id", shown=name)
    parser.option(
        "--rounds", type=int, metavar="N", help="the weightless vocoder's rounds of phase refinement", shown=rounds
    )
    _add_device(parser)


def _add_files(parser: _Parser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a dry solo vocal, or a folder of them")
    parser.option("-o", "--output", type=Path, required=True, help="a .wav or .flac, or a folder for a folder")


def _add_singing(parser: _Parser, singer: str) -> None:
    parser.option("--singer", metavar="NAME", help="a singer, or a blend such as a:0.7,b:0.3", shown=singer)
    parser.option("--shift", default="auto", metavar="N|auto", help="semitones, or whole octaves into the range")
    parser.option("--steps", type=int, metavar="N", help="diffusion steps; 0 gives the prior alone", shown=OWN)
    parser.option("--sampler", choices=["ddim", "ddpm", "pndm", "dpm"], help="dpm is DPM-Solver++", shown=OWN)
    parser.option("--temperature", type=float, metavar="X", help="scales the starting noise", shown=OWN)
    parser.option("--guidance", type=float, metavar="X", help="sets the singer apart from the others", shown=OWN)
    parser.option("--centring", type=float, metavar="X", help="0 to 1: takes out the source's own timbre", shown=OWN)
    parser.option("--sharpen", type=float, metavar="X", help="0 to 2: deepens the spectrum's peaks", shown=OWN)
    kinds = ["auto", "source", "pulses"]
    parser.option("--excitation", choices=kinds, default="auto", help="the song's own waveform, or synthetic pulses")
    parser.option("--seed", type=int, default=0, metavar="N", help="the same seed gives the same audio")


def _train(parser: _Parser) -> None:
    _add_run_options(parser)
    parser.option("--minutes", metavar="N", help="total time to train", shown="10, or 2 for the built-in singers")
    levels = ["debug", "info", "warning", "error"]
    parser.option("--log_level", type=str.lower, choices=levels, default="info", help="the least to show")
    parser.option("--exp_name", metavar="NAME", help="as in Amphion: train in <log_dir>/NAME", shown="none")
    parser.option("--resume", nargs="?", const="true", help="as in Amphion: insist on resuming", shown="if it can")
    parser.option("--resume_from_ckpt_path", metavar="DIR", help="as in Amphion: what to resume", shown="the newest")
    kinds = ["resume", "finetune", ""]
    parser.option("--resume_type", choices=kinds, default="resume", metavar="resume|finetune", help="as in Amphion")


def _convert(parser: _Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", help=VOICE)
    _add_files(parser)
    _add_singing(parser, singer="the voice's only one")
    parser.option("--formant", type=float, default=0, metavar="N", help="move the formants by semitones")
    parser.option("--gate", type=float, metavar="DB", help="mute where the source is below this dBFS", shown="off")
    parser.option("--backing", type=Path, metavar="FILE", help="also write <name>.mix with this track", shown="none")
    _add_vocoder(parser)


def _resynthesize(parser: _Parser) -> None:
    _add_files(parser)
    _add_vocoder(parser, name="weightless", rounds="32")


def _evaluate(parser: _Parser) -> None:
    parser.add_argument("voices", nargs="+", metavar="VOICE", help=f"{VOICE}, or a checkpoint; several are compared")
    parser.add_argument("recordings", type=Path, metavar="RECORDINGS", help="a folder that was not trained on")
    parser.option("-o", "--output", type=Path, required=True, metavar="REPORT", help="the folder to write")
    _add_singing(parser, singer="a singer's own files as that singer, other files as every singer")
    parser.option("--recognizer", default="openai/whisper-base", metavar="MODEL", help="Whisper, a CTC model or none")
    parser.option("--beams", type=int, default=1, metavar="N", help="the beam search's width; 1 is greedy")
    parser.option("--language", metavar="CODE", help="what Whisper is to hear, such as en", shown="detected")
    speaker = "microsoft/wavlm-base-plus-sv"
    parser.option("--speaker-model", default=speaker, metavar="MODEL", help="an x-vector model or none")
    parser.option("--references", type=Path, metavar="DIR", help="the singers' real recordings", shown="the run's")
    _add_vocoder(parser)


def _app(parser: _Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", help=VOICE)
    parser.option("--port", type=int, default=7860, metavar="N", help="the port to listen on")
    parser.option("--host", default="127.0.0.1", help="the address to listen on")
    parser.option("--max-minutes", type=float, default=6, metavar="N", help="the longest upload")
    parser.option("--max-megabytes", type=float, default=100, metavar="N", help="the largest upload")
    _add_vocoder(parser)


def _export_space(parser: _Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", help=VOICE)
    parser.option("-o", "--output", type=Path, required=True, metavar="DIR", help="a new or empty folder")
    parser.option("--title", default="Melisma", help="the Space's title")


def _import_amphion(parser: _Parser) -> None:
    parser.add_argument("experiment", type=Path, metavar="EXPERIMENT", help="its folder, or one of its checkpoints")
    parser.option("-o", "--output", type=Path, required=True, metavar="VOICE", help="a new or empty folder")
    parser.option("--processed-dir", type=Path, metavar="DIR", help="Amphion's statistics", shown="as in args.json")
    parser.option("--whisper", metavar="MODEL", help="the Whisper, by hub id or folder", shown="as in args.json")
    parser.option("--contentvec", metavar="MODEL", help="the ContentVec", shown="lengyue233/content-vec-best")
    parser.option("--mert", metavar="MODEL", help="a copy of the MERT that transformers loads", shown="none")
    parser.option("--wenet", metavar="MODEL", help="a copy of the WeNet encoder that transformers loads", shown="none")
    parser.option("--vocoder", default="weightless", metavar="V", help="or a neural vocoder's folder or hub id")
    tables = ["trained", "experiment"]
    parser.option(
        "--singer-ids", choices=tables, default="trained", help="rows that training or Amphion's inference used"
    )


COMMANDS = {
    "train": (_train, "learn a voice, or what the config names, from a folder of recordings"),
    "prepare": (_add_run_options, "extract features and report on the recordings; train does this when needed"),
    "convert": (_convert, "sing a recording, or a folder of them, in a voice"),
    "resynthesize": (_resynthesize, "pass audio through the vocoder alone"),
    "evaluate": (_evaluate, "score voices on recordings, and write a report"),
    "app": (_app, "open a web page that converts uploads"),
    "export-space": (_export_space, "write a folder that is ready to upload as a Hugging Face Space"),
    "import-amphion": (_import_amphion, "make a voice from an Amphion DiffWaveNetSVC experiment"),
}


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="melisma", description="Learn a singer's voice, and sing any recording in it.")
    parser.add_argument("--version", action="version", version=f"melisma {__version__}")
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (add_arguments, summary) in COMMANDS.items():
        command = choices.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        add_arguments(command)
        if arguments and arguments[0] == name:  # on its own, a command's parser lets settings and options mingle
            return command.parse_intermixed_args(arguments[1:], argparse.Namespace(command=name))
    return parser.parse_args(arguments or ["--help"])


def main(arguments: Sequence[str] | None = None) -> int:
    args = parse(sys.argv[1:] if arguments is None else arguments)
    from melisma.io.console import log, show_log

    is_main = os.environ.get("RANK", "0") == "0"
    show_log(getattr(args, "log_level", "info") if is_main else "error")
    try:
        getattr(commands, args.command.replace("-", "_"))(args)
    except MelismaError as error:
        log.error(str(error))
    except OSError as error:
        log.error(f"{error}. Check the path, its permissions and the space on the disk.")
    except KeyboardInterrupt:
        log.error("Interrupted. What was finished is kept.")
        return INTERRUPTED
    else:
        return 0
    return 1

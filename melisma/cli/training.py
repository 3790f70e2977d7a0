"""`train` and `prepare`."""

import os
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from melisma.cli.options import Parser, add_device
from melisma.errors import MelismaError
from melisma.io.console import log

if TYPE_CHECKING:
    from melisma.config import Config


def train_options(parser: Parser) -> None:
    _add_run_options(parser)
    parser.option("--minutes", metavar="N", help="total time to train", shown="1 to 10, by the amount of audio")
    levels = ["debug", "info", "warning", "error"]
    parser.option("--log_level", type=str.lower, choices=levels, default="info", help="the least to show")
    parser.option("--exp_name", metavar="NAME", help="as in Amphion: train in <log_dir>/NAME", shown="none")
    parser.option("--resume", nargs="?", const="true", help="as in Amphion: insist on resuming", shown="if it can")
    parser.option("--resume_from_ckpt_path", metavar="DIR", help="as in Amphion: what to resume", shown="the newest")
    kinds = ["resume", "finetune", ""]
    parser.option("--resume_type", choices=kinds, default="resume", metavar="resume|finetune", help="as in Amphion")
    parser.set_defaults(action=train)


def train(args: Namespace) -> None:
    from melisma.formats.amphion.launch import Resume, with_resume
    from melisma.training.factory import make_trainer
    from melisma.training.places import run_folder

    if args.resume and args.resume.lower() not in {"true", "false"}:  # the bare flag took the next word for its own
        args.words, args.resume = [*args.words, args.resume], "true"
    config = _run_config(args, args.exp_name, args.minutes)
    if args.resume and args.resume.lower() == "true":
        path = Path(args.resume_from_ckpt_path) if args.resume_from_ckpt_path else None
        config = with_resume(config, Resume(path, finetune=args.resume_type == "finetune"), run_folder(config))
    elif args.resume_from_ckpt_path or args.resume_type == "finetune":
        log.warning("As in Amphion, --resume_from_ckpt_path and --resume_type are ignored without --resume.")
    make_trainer(config).run()


def prepare_options(parser: Parser) -> None:
    _add_run_options(parser)
    parser.set_defaults(action=prepare)


def prepare(args: Namespace) -> None:
    from melisma.training.factory import make_trainer

    make_trainer(_run_config(args)).run(prepare_only=True)


def _add_run_options(parser: Parser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="RECORDINGS | key=value",
        help="a folder with a folder for each singer, then any settings (default: two built-in singers)",
    )
    parser.option("--out", metavar="RUN", help="the run's folder, resumed if it exists", shown="runs/<folder's name>")
    parser.option("--config", type=Path, metavar="FILE", help="JSON or YAML settings, or Amphion's", shown="none")
    parser.option("--singer", metavar="NAME", help="take the whole folder for one singer", shown="a singer a folder")
    parser.option("--from", dest="init_from", metavar="base|scratch|VOICE", help="where to start", shown="base")
    parser.flag("--separate", help="the recordings are full songs: learn from their vocals")
    add_device(parser, default=None)


def _run_config(args: Namespace, exp_name: str | None = None, minutes: str | None = None) -> "Config":
    from melisma.config.loader import configure
    from melisma.formats.amphion.launch import read_any_config

    # Path.exists raises on a setting that is too long to be a file name.
    folders = [word for word in args.words if "=" not in word or os.path.exists(word)]  # noqa: PTH110
    if len(folders) > 1:
        raise MelismaError(
            f"Expected one folder and then key=value settings, but got: {', '.join(folders)}.\n"
            "Put quotes around a path with spaces, and several singers in folders of one folder."
        )
    tree = read_any_config(args.config, exp_name)
    flags = {
        "data.recordings": folders[0] if folders else None,
        "data.singer": args.singer,
        "data.separate": args.separate or None,
        "run.dir": args.out,
        "train.init_from": args.init_from,
        "train.device": args.device,
        "train.max_minutes": minutes,
    }
    settings = [word for word in args.words if word not in folders]
    settings += [f"{key}={value}" for key, value in flags.items() if value is not None]
    return configure(tree, settings)

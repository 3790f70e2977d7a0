"""`check` and `info`."""

import json
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from melisma.cli.options import VOICE, Parser
from melisma.errors import MelismaError
from melisma.io.console import log, show


def check_options(parser: Parser) -> None:
    parser.add_argument("input", type=Path, metavar="FILE_OR_FOLDER", help="a vocal, or a folder of them")
    parser.flag("--json", help="print it for a program")
    parser.set_defaults(action=check)


def check(args: Namespace) -> None:
    from melisma.inference import checking

    found = checking.check(args.input)
    if args.json:
        files = [{"file": str(file), "problems": list(map(asdict, each))} for file, each in found.items()]
        show(json.dumps(files, indent=2), sys.stdout)
    else:
        log.info("\n".join(checking.check_lines(found)))
    if unread := sum(problem.kind == checking.UNREADABLE for problems in found.values() for problem in problems):
        raise MelismaError(f"{unread} of {len(found)} files could not be read.")


def info_options(parser: Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", help=VOICE)
    parser.flag("--json", help="print it for a program")
    parser.set_defaults(action=info)


def info(args: Namespace) -> None:
    from melisma.formats.info import info_text, voice_info

    found = voice_info(args.voice)
    show(json.dumps(found, indent=2), sys.stdout) if args.json else log.info(info_text(found))

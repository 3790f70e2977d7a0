"""`app`, and the commands that export and import voices."""

import shlex
from argparse import Namespace
from pathlib import Path

from melisma.cli.options import (
    VOICE,
    Parser,
    add_overwrite,
    add_sampling,
    add_timing,
    add_vocoder,
    conversion_settings,
    load_voice,
)
from melisma.errors import MelismaError, require_extra
from melisma.io.console import log
from melisma.io.ownership import check_new_folder
from melisma.io.paths import short_names


def app_options(parser: Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", nargs="*", help=f"{VOICE} (default: on loopback, the runs here)")
    parser.flag(
        "--manage", help="let visitors train, download and import voices, even on another address than loopback"
    )
    parser.flag("--convert-only", help="never let them")
    parser.option("--port", type=int, default=7860, metavar="N", help="the port to listen on")
    parser.option("--host", default="127.0.0.1", help="the address to listen on")
    parser.option(
        "--allow-host", action="append", metavar="NAME", help="also answer to this name, as for a proxy", shown="none"
    )
    parser.option("--max-minutes", type=float, default=6, metavar="N", help="the longest upload")
    parser.option("--max-megabytes", type=float, default=100, metavar="N", help="the largest upload")
    add_vocoder(parser)
    parser.set_defaults(action=app)


def app(args: Namespace) -> None:
    require_extra("gradio", "app", "The app")
    if not 0 < args.port < 2**16:
        raise MelismaError(f"The port must be from 1 to 65535, not {args.port}.")
    from melisma.app import Limits, serve
    from melisma.app.hosts import is_loopback
    from melisma.app.library import Library
    from melisma.config.validation import build

    limits = build(Limits, {"max_minutes": args.max_minutes, "max_megabytes": args.max_megabytes})
    is_private = is_loopback(args.host) and not args.allow_host  # a proxy brings others to loopback
    can_manage = not args.convert_only and (args.manage or is_private)
    if not can_manage and not args.convert_only:
        log.info("Others can reach it, so training and managing voices are off. --manage turns them on.")
    if not is_private and not args.voice:
        log.info("Others can reach it, so it offers no voice of this folder. Name those that they may use.")
    given = {label: load_voice(name, args) for label, name in short_names(args.voice).items()}
    root = Path.cwd() if can_manage or not given else None
    library = Library(given, root, lambda folder: load_voice(str(folder), args), is_private)
    serve(
        next(iter(given.values()), None), limits, args.host, args.port, None, library, can_manage, args.allow_host or ()
    )


def export_space_options(parser: Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", help=VOICE)
    parser.option("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write")
    parser.option("--title", default="Melisma", help="the Space's title")
    add_overwrite(parser)
    parser.set_defaults(action=export_space)


def export_space(args: Namespace) -> None:
    from melisma.formats import space

    space.export_space(args.voice, args.output, args.title, args.overwrite)
    upload = shlex.join(["hf", "upload", "YOUR_NAME/YOUR_SPACE", str(args.output), "--repo-type", "space"])
    log.info(f"Wrote {args.output}. Check the licence and consent in its voice/README.md, create a Gradio Space")
    log.info("(on a free account, with ZeroGPU as its hardware), then:")
    log.info(f"  {upload}")


def import_amphion_options(parser: Parser) -> None:
    parser.add_argument("experiment", type=Path, metavar="EXPERIMENT", help="its folder, or one of its checkpoints")
    parser.option("-o", "--output", type=Path, required=True, metavar="VOICE", help="the folder to write")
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
    add_overwrite(parser)
    parser.set_defaults(action=import_amphion)


def import_amphion(args: Namespace) -> None:
    from melisma.formats.amphion import importer
    from melisma.formats.amphion.settings import CONTENT_WIDTHS

    encoders = {kind: getattr(args, kind) for kind in CONTENT_WIDTHS if getattr(args, kind)}
    importer.import_amphion(
        args.experiment, args.output, args.processed_dir, encoders, args.singer_ids, args.vocoder, args.overwrite
    )


def export_onnx_options(parser: Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", help=VOICE)
    parser.option("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write")
    add_sampling(parser)
    add_timing(parser)
    add_overwrite(parser)
    parser.set_defaults(action=export_onnx)


def export_onnx(args: Namespace) -> None:
    from melisma.config import WEIGHTLESS
    from melisma.formats.onnx import KIND
    from melisma.inference.live import exporting
    from melisma.inference.voice import Voice

    voice = Voice.load(args.voice, "cpu", WEIGHTLESS)
    check_new_folder(args.output, KIND, args.overwrite, [voice.folder])
    exporting.export_onnx(voice, conversion_settings(args), args.output, args.overwrite)
    log.info(f"Wrote {args.output}. In it, run: pip install -r requirements.txt && python convert.py song.wav out.wav")
    log.info("STREAMING.md there describes step.onnx, which sings live.")


def export_voice_options(parser: Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", help=VOICE)
    parser.option("-o", "--output", type=Path, required=True, metavar="FILE.zip", help="the file to write")
    add_overwrite(parser)
    parser.set_defaults(action=export_voice)


def export_voice(args: Namespace) -> None:
    from melisma.formats.archive import pack_voice

    pack_voice(args.voice, args.output, args.overwrite)
    log.info(f"Wrote {args.output}")


def import_voice_options(parser: Parser) -> None:
    parser.add_argument("archive", type=Path, metavar="FILE.zip", help="what export-voice or the app wrote")
    parser.option("-o", "--output", type=Path, required=True, metavar="VOICE", help="the folder to write")
    add_overwrite(parser)
    parser.set_defaults(action=import_voice)


def import_voice(args: Namespace) -> None:
    from melisma.formats.archive import unpack_voice

    unpack_voice(args.archive, args.output, overwrite=args.overwrite)
    log.info(f"Imported it. For its licence and consent: {shlex.join(['melisma', 'info', str(args.output)])}")

"""`convert` and `resynthesize`."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from melisma.cli.options import VOICE, Parser, add_singing, add_vocoder, load_voice, sampling_options
from melisma.errors import AudioError, MelismaError
from melisma.io.console import advance, log, progress_bar
from melisma.io.ownership import check_replaceable
from melisma.io.paths import real_path

if TYPE_CHECKING:
    from melisma.inference.controls import Options

RESYNTHESIS_ROUNDS = 32


def convert_options(parser: Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", help=f"{VOICE}; or base, with --reference")
    _add_files(parser)
    add_singing(parser, singer="the voice's only one")
    parser.option("--reference", type=Path, metavar="CLIP", help="with base: about 20 s of the voice", shown="none")
    parser.option("--formant", type=float, default=0, metavar="N", help="move the formants by semitones")
    parser.option("--gate", type=float, metavar="DB", help="mute where the source is below this dBFS", shown="off")
    parser.option("--backing", type=Path, metavar="FILE", help="also write <name>.mix with this track", shown="none")
    add_vocoder(parser)
    parser.set_defaults(action=convert)


def convert(args: Namespace) -> None:
    if args.backing and args.input.is_dir():
        raise MelismaError("--backing goes with one song, not with a folder. Convert that song alone.")
    jobs = _jobs(args.input, args.output)
    voice = load_voice(args.voice, args)
    options: Options = {**sampling_options(args), "formant": args.formant, "gate": args.gate}
    options["reference"] = args.reference
    voice.request(args.singer, args.shift, **options)
    _each(jobs, partial(voice.convert_file, singer=args.singer, shift=args.shift, backing=args.backing, **options))


def resynthesize_options(parser: Parser) -> None:
    _add_files(parser)
    add_vocoder(parser, name="weightless", rounds="32")
    parser.set_defaults(action=resynthesize)


def resynthesize(args: Namespace) -> None:
    from melisma.config import WEIGHTLESS, VocoderConfig
    from melisma.config.validation import build

    jobs = _jobs(args.input, args.output)
    name = args.vocoder or WEIGHTLESS
    rounds = RESYNTHESIS_ROUNDS * (name == WEIGHTLESS) if args.rounds is None else args.rounds
    vocoder = build(VocoderConfig, {"name": name, "rounds": rounds}, "vocoder.")
    from melisma.inference.resynthesis import Resynthesizer
    from melisma.io.devices import pick_device

    _each(jobs, Resynthesizer(vocoder, pick_device(args.device)))


def _add_files(parser: Parser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a dry solo vocal, or a folder of them")
    parser.option("-o", "--output", type=Path, required=True, help="a .wav or .flac, or a folder for a folder")


def _jobs(source: Path, output: Path) -> list[tuple[Path, Path]]:
    """Each input file with its output."""
    from melisma.audio.folders import audio_files, flat_names
    from melisma.audio.reading import open_audio
    from melisma.audio.writing import check_output, is_same_file

    if not source.is_dir():
        open_audio(source)
        check_output(output, source)
        return [(source, output)]
    if is_same_file(source, output):
        raise MelismaError(f"The output {output} is also the input, which would be lost. Choose another folder.")
    if output.is_file():
        raise MelismaError(f"The output of a folder is a folder, but {output} is a file. Choose another name.")
    files = audio_files(source, skip=output)
    outputs = [output / f"{name}.wav" for name in flat_names(files, source)]
    if lost := set(map(real_path, files)) & set(map(real_path, outputs)):
        raise MelismaError(f"The output {min(lost)} is also an input, which would be lost. Choose another folder.")
    check_replaceable(outputs, "Choose another folder.")
    return list(zip(files, outputs, strict=True))


def _each(jobs: list[tuple[Path, Path]], work: Callable[..., Any]) -> None:
    """Do every file that can be done, and fail at the end if any could not."""
    failures = 0
    for number, (source, output) in enumerate(jobs, 1):
        try:
            with progress_bar(f"{number}/{len(jobs)} {source.name}") as bar:
                work(source, output, progress=partial(advance, bar))
            log.info(f"Wrote {output}")
        except AudioError as error:
            if len(jobs) == 1:
                raise
            log.error(str(error))
            failures += 1
    if failures:
        raise MelismaError(f"{failures} of {len(jobs)} files could not be used. The others were written.")

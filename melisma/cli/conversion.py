"""`convert` and `resynthesize`."""

import shlex
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from melisma.cli.options import (
    VOICE,
    Parser,
    Repeated,
    add_overwrite,
    add_shaping,
    add_singing,
    add_vocoder,
    conversion_settings,
    load_voice,
    or_off,
)
from melisma.errors import MelismaError
from melisma.io.console import advance, log, progress_bar
from melisma.io.ownership import check_replaceable
from melisma.io.paths import real_path

RESYNTHESIS_ROUNDS = 32
ONE_SONG = ("backing", "pitch", "pitch_out", "sections")


def convert_options(parser: Parser) -> None:
    parser.add_argument("voice", metavar="VOICE", help=f"{VOICE}; or base, with --reference")
    _add_files(parser)
    add_singing(parser, singer="the voice's only one")
    add_shaping(parser)
    melody = "sing the melody of a CSV or MIDI file; song.mid#2 chooses a track"
    parser.option("--pitch", type=or_off(Path), metavar="FILE", help=melody, shown="the song's")
    parser.option("--pitch-out", type=Path, metavar="FILE", help="write the melody to a .mid or .csv", shown="none")
    parser.option("--key", help="the song's key, such as A-minor, for harmonies and --tune auto", shown="auto")
    drawn = "0 to 1: from the song's scoops, glides and vibrato to ones drawn for the singer"
    parser.option("--manner", type=or_off(float), default=0, metavar="X", help=drawn)
    parser.option("--vibrato", type=or_off(float), default=1, metavar="SCALE", help="0 is straight, 2 twice as deep")
    part = "also sing an interval such as third-above, or a MIDI file; may be repeated"
    parser.option("--harmony", action=Repeated, metavar="PART[:SINGER]", help=part, shown="none")
    parser.option("--double", type=or_off(int), metavar="N", help="also sing the lead so many times more", shown="0")
    parser.option(
        "--sections", type=or_off(Path), metavar="FILE", help="Audacity labels of who sings when, and how", shown="none"
    )
    parser.option("--rate", type=or_off(int), metavar="HZ", help="the output's sample rate", shown="the song's")
    parser.option("--backing", type=Path, metavar="FILE", help="also write <name>.mix with this track", shown="none")
    parser.switch("--separate", help="take the vocal and the backing from a full song")
    parser.option("--vocal-db", type=or_off(float), default=0, metavar="DB", help="raise or lower the vocal in the mix")
    parser.option("--reverb", type=or_off(float), default=0, metavar="X", help="0 to 1: reverb on the vocal in the mix")
    parser.switch("--keep-backing", help="leave the backing in its key when the shift changes the vocal's")
    saved = "saved settings, which options override or turn off, as in --tune off"
    parser.option("--preset", type=Path, metavar="FILE", help=saved, shown="none")
    parser.option("--save-preset", type=Path, metavar="FILE.json", help="save these settings", shown="none")
    parser.flag("--exact", help="keep the content encoder in float32, which is slower than 8-bit integers")
    add_vocoder(parser)
    parser.set_defaults(action=convert)


def convert(args: Namespace) -> None:
    from melisma.config.conversion import Settings, split_harmony
    from melisma.formats import preset
    from melisma.formats.named_files import NamedFiles
    from melisma.inference.cover import Cover

    if args.save_preset:
        if args.save_preset.suffix != ".json":
            raise MelismaError(f"The preset {args.save_preset} must be a file name that ends in .json.")
        preset.check_preset_name(args.save_preset, args.overwrite)
    given = conversion_settings(args, preset.load_preset(args.preset) if args.preset else None)
    settings, jobs = Settings.of(given), _jobs(args.input, args.output, args.format)
    chosen = vars(args) | vars(settings)
    single = [f"--{name.replace('_', '-')}" for name in ONE_SONG if chosen[name]]
    single += [f"--harmony {part}" for part, is_file, _ in map(split_harmony, settings.harmony) if is_file]
    if args.input.is_dir() and single:
        raise MelismaError(f"{single[0]} goes with one song, not with a folder. Convert that song alone.")
    voice, shifts = load_voice(args.voice, args), dict[float, Path]()
    named = NamedFiles.of(settings, voice.singers)
    covers = {
        song: Cover(song, output, args.backing, args.pitch_out, settings, named.paths, args.overwrite)
        for song, output in jobs
    }
    inputs = [path for cover in covers.values() for path in cover.inputs]
    _check_outputs(inputs, [path for cover in covers.values() for path in cover.outputs], args.overwrite)
    for cover in covers.values():
        cover.check()
    arrangement = voice.arrangement(settings, named)
    if settings.is_shift_shared:
        shift = voice.shared_octave(covers, arrangement.lead.singer, settings.separate) + settings.offset
        arrangement = arrangement.with_shift(shift)
        log.info(f"Automatic shift for all the files: {shift:+g} semitones")

    def work(source: Path, output: Path, progress: Callable[[float], None]) -> None:
        done = voice.write_cover(covers[source], arrangement, progress)
        if done.melody.voiced.any():
            shifts.setdefault(done.shift, source)

    _each(jobs, work)
    if len(shifts) > 1:
        examples = ", ".join(f"{source.name} {each:+g}" for each, source in shifts.items())
        log.warning(f"The files got different octaves ({examples}). If they are takes of one song, add --shift shared.")
    if args.save_preset:
        preset.save_preset(args.save_preset, {key: given[key] for key in preset.KEYS}, args.overwrite, voice.singers)
        log.info(f"Saved the settings. To use them again: --preset {shlex.quote(str(args.save_preset))}")


def resynthesize_options(parser: Parser) -> None:
    _add_files(parser)
    add_vocoder(parser, name="weightless", rounds="32")
    parser.set_defaults(action=resynthesize)


def resynthesize(args: Namespace) -> None:
    from melisma.config import WEIGHTLESS, VocoderConfig
    from melisma.config.validation import build

    jobs = _jobs(args.input, args.output, args.format)
    _check_outputs([song for song, _ in jobs], [output for _, output in jobs], args.overwrite)
    name = args.vocoder or WEIGHTLESS
    rounds = RESYNTHESIS_ROUNDS * (name == WEIGHTLESS) if args.rounds is None else args.rounds
    vocoder = build(VocoderConfig, {"name": name, "rounds": rounds}, "vocoder.")
    from melisma.inference.resynthesis import Resynthesizer
    from melisma.io.devices import pick_device

    _each(jobs, partial(Resynthesizer(vocoder, pick_device(args.device)), overwrite=args.overwrite))


def _add_files(parser: Parser) -> None:
    parser.add_argument("input", type=Path, metavar="INPUT", help="a dry solo vocal, or a folder of them")
    parser.option(
        "-o", "--output", type=Path, required=True, help="a .wav, .flac, .mp3, .m4a or .ogg, or a folder for a folder"
    )
    parser.option("--format", choices=["wav", "flac", "mp3", "m4a", "ogg"], default="wav", help="of a folder's files")
    add_overwrite(parser)


def _jobs(source: Path, output: Path, extension: str) -> list[tuple[Path, Path]]:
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
    return [(file, output / f"{name}.{extension}") for file, name in zip(files, flat_names(files, source), strict=True)]


def _check_outputs(inputs: list[Path], outputs: list[Path], overwrite: bool) -> None:
    """Of all the songs, before the first is converted."""
    if twice := [output for output, count in Counter(outputs).items() if count > 1]:
        raise MelismaError(f"{twice[0]} would be both a vocal, and another's part or mix. Rename its song.")
    if lost := set(map(real_path, inputs)) & set(map(real_path, outputs)):
        raise MelismaError(f"The output {min(lost)} is also an input, which would be lost. Choose another.")
    if folders := [output for output in outputs if output.is_dir()]:
        raise MelismaError(f"The output {folders[0]} is a folder, and must be a file. Choose another name.")
    check_replaceable(outputs, overwrite)


def _each(jobs: list[tuple[Path, Path]], work: Callable[..., Any]) -> None:
    """Do every file that can be done, and fail at the end if any could not."""
    failures = 0
    for number, (source, output) in enumerate(jobs, 1):
        try:
            with progress_bar(f"{number}/{len(jobs)} {source.name}") as bar:
                work(source, output, progress=partial(advance, bar))
            log.info(f"Wrote {output}")
        except MelismaError as error:
            if len(jobs) == 1:
                raise
            log.error(str(error) if str(source) in str(error) else f"{source}: {error}")
            failures += 1
    if failures:
        raise MelismaError(f"{failures} of {len(jobs)} files could not be used. The others were written.")

"""What each command does. Imports wait until they are needed, so that a mistake is refused before torch loads."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from melisma.config import Config, VocoderConfig
from melisma.configfile import build, configure, read_config
from melisma.console import advance, log, progress_bar
from melisma.errors import AudioError, MelismaError, require_extra

if TYPE_CHECKING:
    from melisma.inference.voice import Options, Voice

RESYNTHESIS_ROUNDS = 32


def train(args: Namespace) -> None:
    from melisma.training.launch import make_trainer

    make_trainer(_run_config(args)).run()


def prepare(args: Namespace) -> None:
    from melisma.training.launch import make_trainer

    make_trainer(_run_config(args)).run(prepare_only=True)


def convert(args: Namespace) -> None:
    if args.backing and args.input.is_dir():
        raise MelismaError("--backing goes with one song, not with a folder. Convert that song alone.")
    jobs = _jobs(args.input, args.output)
    voice = _voice(args.voice, args)
    options: Options = {**_sampling(args), "formant": args.formant, "gate": args.gate}
    voice.request(args.singer, args.shift, **options)
    _each(jobs, partial(voice.convert_file, singer=args.singer, shift=args.shift, backing=args.backing, **options))


def resynthesize(args: Namespace) -> None:
    jobs = _jobs(args.input, args.output)
    rounds = RESYNTHESIS_ROUNDS if args.rounds is None else args.rounds
    vocoder = build(VocoderConfig, {"name": args.vocoder or "weightless", "rounds": rounds}, "vocoder.")
    from melisma.devices import pick_device
    from melisma.inference.resynthesis import Resynthesizer

    _each(jobs, Resynthesizer(vocoder, pick_device(args.device)))


def _run_config(args: Namespace) -> Config:
    folders = [word for word in args.words if "=" not in word or Path(word).exists()]
    if len(folders) > 1:
        raise MelismaError(
            f"Expected one folder and then key=value settings, but got: {', '.join(folders)}.\n"
            "Put quotes around a path with spaces, and several singers in folders of one folder."
        )
    tree = read_config(args.config) if args.config else {}
    flags = {
        "data.recordings": folders[0] if folders else None,
        "data.singer": args.singer,
        "run.dir": args.out,
        "train.init_from": args.init_from,
        "train.device": args.device,
        "train.max_minutes": getattr(args, "minutes", None),
    }
    settings = [word for word in args.words if word not in folders]
    return configure(tree, [*settings, *(f"{key}={value}" for key, value in flags.items() if value is not None)])


def _voice(name: str, args: Namespace) -> "Voice":
    from melisma.inference.voice import Voice

    return Voice.load(name, args.device, args.vocoder, args.rounds)


def _sampling(args: Namespace) -> "Options":
    return {"steps": args.steps, "sampler": args.sampler, "temperature": args.temperature, "seed": args.seed}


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
    if lost := {path.resolve() for path in files} & {path.resolve() for path in outputs}:
        raise MelismaError(f"The output {min(lost)} is also an input, which would be lost. Choose another folder.")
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

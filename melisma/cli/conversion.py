"""What each command does. Imports wait until they are needed, so that most mistakes are refused before torch loads."""

import os
import shlex
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from melisma.config import WEIGHTLESS, Config, VocoderConfig
from melisma.config.loader import build, configure
from melisma.errors import AudioError, MelismaError, require_extra
from melisma.io.atomic import real_path
from melisma.io.console import advance, log, progress_bar
from melisma.io.ownership import check_replaceable

if TYPE_CHECKING:
    from melisma.data.discovery import Recording
    from melisma.inference.voice import Options, Voice

RESYNTHESIS_ROUNDS = 32
MAX_BEAMS = 100


def train(args: Namespace) -> None:
    from melisma.formats.amphion.launch import Resume, with_resume
    from melisma.training.factory import make_trainer

    if args.resume and args.resume.lower() not in {"true", "false"}:  # the bare flag took the next word for its own
        args.words, args.resume = [*args.words, args.resume], "true"
    config = _run_config(args, args.exp_name, args.minutes)
    if args.resume and args.resume.lower() == "true":
        path = Path(args.resume_from_ckpt_path) if args.resume_from_ckpt_path else None
        config = with_resume(config, Resume(path, finetune=args.resume_type == "finetune"))
    elif args.resume_from_ckpt_path or args.resume_type == "finetune":
        log.warning("As in Amphion, --resume_from_ckpt_path and --resume_type are ignored without --resume.")
    make_trainer(config).run()


def prepare(args: Namespace) -> None:
    from melisma.training.factory import make_trainer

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
    name = args.vocoder or WEIGHTLESS
    rounds = RESYNTHESIS_ROUNDS * (name == WEIGHTLESS) if args.rounds is None else args.rounds
    vocoder = build(VocoderConfig, {"name": name, "rounds": rounds}, "vocoder.")
    from melisma.inference.resynthesis import Resynthesizer
    from melisma.io.devices import pick_device

    _each(jobs, Resynthesizer(vocoder, pick_device(args.device)))


def evaluate(args: Namespace) -> None:
    from melisma.data.discovery import find_recordings

    recordings = find_recordings(args.recordings)
    references = find_recordings(args.references) if args.references else []
    if args.output.is_file() or not 1 <= args.beams <= MAX_BEAMS:
        raise MelismaError(f"The report must be a folder, not a file, and --beams must be from 1 to {MAX_BEAMS}.")
    from melisma.evaluation.evaluator import Evaluator, Plan
    from melisma.evaluation.pretrained import SpeakerEncoder, if_available, load_recognizer
    from melisma.evaluation.report import check_report_folder, write_report
    from melisma.evaluation.scoring import Scorer

    check_report_folder(args.output)
    voices = {name: _voice(name, args) for name in args.voices}
    for voice in voices.values():
        voice.request(args.singer or voice.singers[0], args.shift, **_sampling(args))
    first = next(iter(voices.values()))
    recognizer = if_available(lambda name: load_recognizer(name, first.device, args.beams), args.recognizer, "words")
    speakers = if_available(lambda name: SpeakerEncoder(name, first.device), args.speaker_model, "timbre")
    plan = Plan(args.singer, args.shift, args.language, _sampling(args))
    result = Evaluator(voices, Scorer(recognizer, speakers), plan)(recordings, references or _trained_on(first))
    settings = {
        key: getattr(args, key) for key in ("shift", "vocoder", "recognizer", "beams", "language", "speaker_model")
    }
    write_report(result, args.output, {**settings, **_sampling(args)})


def app(args: Namespace) -> None:
    require_extra("gradio", "app", "The app")
    if not 0 < args.port < 2**16:
        raise MelismaError(f"The port must be from 1 to 65535, not {args.port}.")
    from melisma.app import Limits, serve

    limits = build(Limits, {"max_minutes": args.max_minutes, "max_megabytes": args.max_megabytes})
    serve(_voice(args.voice, args), limits, args.host, args.port)


def export_space(args: Namespace) -> None:
    from melisma.formats import space

    space.export_space(args.voice, args.output, args.title)
    upload = shlex.join(["hf", "upload", "YOUR_NAME/YOUR_SPACE", str(args.output), "--repo-type", "space"])
    log.info(f"Wrote {args.output}. Check the licence and consent in its voice/README.md, create a Gradio Space")
    log.info("(on a free account, with ZeroGPU as its hardware), then:")
    log.info(f"  {upload}")


def import_amphion(args: Namespace) -> None:
    from melisma.formats.amphion import importer
    from melisma.formats.amphion.settings import CONTENT_WIDTHS

    encoders = {kind: getattr(args, kind) for kind in CONTENT_WIDTHS if getattr(args, kind)}
    importer.import_amphion(args.experiment, args.output, args.processed_dir, encoders, args.singer_ids, args.vocoder)


def _trained_on(voice: "Voice") -> list["Recording"]:
    """The recordings of the run that a voice lies in, if they are still there."""
    from melisma.data.corpus import Listing
    from melisma.data.discovery import find_recordings
    from melisma.data.synthetic import BUILT_IN_FOLDER
    from melisma.training.factory import stored_data

    run = voice.folder.parent
    try:
        data = stored_data(run)
        return (Listing.of(data).train or find_recordings(run / BUILT_IN_FOLDER)) if data else []
    except MelismaError:
        return []


def _run_config(args: Namespace, exp_name: str | None = None, minutes: str | None = None) -> Config:
    from melisma.formats.amphion.launch import read_any_config
    from melisma.training.factory import with_folders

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
        "run.dir": args.out,
        "train.init_from": args.init_from,
        "train.device": args.device,
        "train.max_minutes": minutes,
    }
    settings = [word for word in args.words if word not in folders]
    settings += [f"{key}={value}" for key, value in flags.items() if value is not None]
    return with_folders(configure(tree, settings))


def _voice(name: str, args: Namespace) -> "Voice":
    from melisma.inference.voice import Voice

    return Voice.load(name, args.device, args.vocoder, args.rounds)


def _sampling(args: Namespace) -> "Options":
    return {
        "steps": args.steps,
        "sampler": args.sampler,
        "temperature": args.temperature,
        "guidance": args.guidance,
        "centring": args.centring,
        "seed": args.seed,
        "excitation": getattr(args, "excitation", None),
        "sharpen": getattr(args, "sharpen", None),
    }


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

"""`evaluate`."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from melisma.cli.options import VOICE, Parser, add_overwrite, add_singing, add_vocoder, conversion_settings, load_voice
from melisma.errors import MelismaError
from melisma.io.paths import short_name, short_names
from melisma.io.text import check_encoding

if TYPE_CHECKING:
    from melisma.data.discovery import Recording
    from melisma.inference.voice import Voice

MAX_BEAMS = 100
MODELS = ("vocoder", "recognizer", "speaker_model")  # options that may name a folder


def evaluate_options(parser: Parser) -> None:
    kinds = f"{VOICE}, a checkpoint, base, or a folder of another system's outputs; several are compared"
    parser.add_argument("voices", nargs="+", metavar="VOICE", help=kinds)
    parser.add_argument("recordings", type=Path, metavar="RECORDINGS", help="a folder that was not trained on")
    parser.option("-o", "--output", type=Path, required=True, metavar="REPORT", help="the folder to write")
    add_singing(parser, singer="a singer's own files as that singer, other files as every singer")
    parser.option("--recognizer", default="openai/whisper-base", metavar="MODEL", help="Whisper, a CTC model or none")
    parser.option("--beams", type=int, default=1, metavar="N", help="the beam search's width; 1 is greedy")
    parser.option("--language", metavar="CODE", help="the recordings' language, such as en", shown="detected")
    parser.option("--encoding", metavar="NAME", help="of lyrics that are not Unicode, such as cp1254", shown="none")
    parser.option("--speaker-model", default="built-in", metavar="MODEL", help="built-in, an x-vector model or none")
    parser.option("--references", type=Path, metavar="DIR", help="the singers' real recordings", shown="the run's")
    add_vocoder(parser)
    add_overwrite(parser)
    parser.set_defaults(action=evaluate)


def evaluate(args: Namespace) -> None:
    from melisma.asr.lyrics import lyrics_beside
    from melisma.data.discovery import find_recordings

    check_encoding(args.encoding)
    recordings = find_recordings(args.recordings)
    for recording in recordings:  # so that lyrics which cannot be read are refused before any work
        lyrics_beside(recording.path, args.encoding)
    references = find_recordings(args.references) if args.references else []
    if args.output.is_file() or not 1 <= args.beams <= MAX_BEAMS:
        raise MelismaError(f"The report must be a folder, not a file, and --beams must be from 1 to {MAX_BEAMS}.")
    from melisma.evaluation.evaluator import EvaluationPlan, Evaluator
    from melisma.evaluation.pretrained import if_available, load_speaker_model
    from melisma.evaluation.report import check_report_folder, write_report
    from melisma.evaluation.scorer import Scorer
    from melisma.evaluation.systems import OutputFolder, System, VoiceSystem
    from melisma.formats.recognizer import load_recognizer
    from melisma.io.devices import pick_device

    check_report_folder(args.output, args.overwrite)
    settings, device, systems = conversion_settings(args), pick_device(args.device), dict[str, System]()
    trained_on: list[Recording] = []
    for label, name in short_names(args.voices).items():
        if _holds_outputs(Path(name)):
            systems[label] = OutputFolder(Path(name), settings, recordings, args.recordings)
        else:
            systems[label] = VoiceSystem(voice := load_voice(name, args), settings, recordings, references)
            trained_on = trained_on or ([] if voice.config.model.is_base else _trained_on(voice))
    recognizer = if_available(lambda name: load_recognizer(name, device, args.beams), args.recognizer, "words")
    speakers = if_available(lambda name: load_speaker_model(name, device), args.speaker_model, "timbre")
    evaluator = Evaluator(
        systems, Scorer(recognizer, speakers), EvaluationPlan(args.singer, args.language, args.encoding)
    )
    models = {key: getattr(args, key) and short_name(getattr(args, key)) for key in MODELS}
    settings |= {**models, "beams": args.beams, "language": args.language}
    write_report(evaluator(recordings, references or trained_on), args.output, settings, args.overwrite)


def _holds_outputs(folder: Path) -> bool:
    """Whether it is a folder, but not that of a run, a voice or a checkpoint."""
    from melisma.io.tensors import CHECKPOINT_TENSORS, CONFIG, WEIGHTS

    return folder.is_dir() and not any(
        (folder / name).exists() for name in (CONFIG, WEIGHTS, CHECKPOINT_TENSORS, "voice")
    )


def _trained_on(voice: "Voice") -> list["Recording"]:
    """The recordings of the run that a voice lies in, if they are still there."""
    from melisma.data.corpus import Listing
    from melisma.data.discovery import find_recordings
    from melisma.data.synthetic import BUILT_IN_FOLDER
    from melisma.training.places import stored_data

    run = voice.folder.parent
    try:
        data = stored_data(run)
        return (Listing.of(data).train or find_recordings(run / BUILT_IN_FOLDER)) if data else []
    except MelismaError:
        return []

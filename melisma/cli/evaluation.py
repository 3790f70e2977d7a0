"""`evaluate`."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from melisma.cli.options import VOICE, Parser, add_overwrite, add_singing, add_vocoder, load_voice, sampling_options
from melisma.errors import MelismaError
from melisma.io.paths import short_name, short_names
from melisma.io.text import check_encoding

if TYPE_CHECKING:
    from melisma.data.discovery import Recording
    from melisma.inference.voice import Voice

MAX_BEAMS = 100
MODELS = ("vocoder", "recognizer", "speaker_model")  # options that may name a folder


def evaluate_options(parser: Parser) -> None:
    parser.add_argument("voices", nargs="+", metavar="VOICE", help=f"{VOICE}, or a checkpoint; several are compared")
    parser.add_argument("recordings", type=Path, metavar="RECORDINGS", help="a folder that was not trained on")
    parser.option("-o", "--output", type=Path, required=True, metavar="REPORT", help="the folder to write")
    add_singing(parser, singer="a singer's own files as that singer, other files as every singer")
    parser.option("--recognizer", default="openai/whisper-base", metavar="MODEL", help="Whisper, a CTC model or none")
    parser.option("--beams", type=int, default=1, metavar="N", help="the beam search's width; 1 is greedy")
    parser.option("--language", metavar="CODE", help="the recordings' language, such as en", shown="detected")
    parser.option("--encoding", metavar="NAME", help="of lyrics that are not Unicode, such as cp1254", shown="none")
    speaker = "microsoft/wavlm-base-plus-sv"
    parser.option("--speaker-model", default=speaker, metavar="MODEL", help="an x-vector model or none")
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
    from melisma.evaluation.evaluator import Evaluator, Plan
    from melisma.evaluation.pretrained import SpeakerEncoder, if_available
    from melisma.evaluation.report import check_report_folder, write_report
    from melisma.evaluation.scorer import Scorer
    from melisma.formats.recognizer import load_recognizer

    check_report_folder(args.output, args.overwrite)
    voices = {label: load_voice(name, args) for label, name in short_names(args.voices).items()}
    for voice in voices.values():
        voice.request(args.singer or voice.singers[0], args.shift, **sampling_options(args))
    first = next(iter(voices.values()))
    recognizer = if_available(lambda name: load_recognizer(name, first.device, args.beams), args.recognizer, "words")
    speakers = if_available(lambda name: SpeakerEncoder(name, first.device), args.speaker_model, "timbre")
    plan = Plan(args.singer, args.shift, args.language, sampling_options(args), args.encoding)
    result = Evaluator(voices, Scorer(recognizer, speakers), plan)(recordings, references or _trained_on(first))
    models = {key: getattr(args, key) and short_name(getattr(args, key)) for key in MODELS}
    settings = {"shift": args.shift, **models, "beams": args.beams, "language": args.language}
    write_report(result, args.output, {**settings, **sampling_options(args)}, args.overwrite)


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

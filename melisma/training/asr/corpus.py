"""Which utterances a recogniser learns from and is judged on, and the report of those that were left out."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from melisma.data.corpus import HELD_OUT
from melisma.data.report import FileNote
from melisma.data.splits import choose_held_out
from melisma.errors import MelismaError
from melisma.io.console import duration_text, log
from melisma.io.text import write_json
from melisma.training.asr.utterances import TRANSCRIPTS, Utterance

MAX_HELD_OUT = 500  # utterances; more would slow validation and tell no more


@dataclass(frozen=True)
class SpeechCorpus:
    found: dict[str, list[Utterance]]  # by set, unusable ones too; those of the recordings are under HELD_OUT
    train: list[Utterance]
    valid: dict[str, list[Utterance]]
    notes: list[FileNote]

    def validation_digest(self) -> str:
        judged = [(u.clips[0].take.summary.digest, u.sentence) for each in self.valid.values() for u in each]
        return hashlib.sha256(repr(judged).encode()).hexdigest()


def split_utterances(
    found: dict[str, list[Utterance]],
    notes: Sequence[FileNote],
    fits_decoder: Callable[[str], bool],
    valid_share: float,
) -> SpeechCorpus:
    """Leave out the unusable utterances, and split the rest so that no validation sentence is trained on."""
    notes, sets = list(notes), {name: list[Utterance]() for name in found}
    named = {utterance.sentence for name, each in found.items() if name != HELD_OUT for utterance in each}
    for name, each in found.items():
        for utterance in each:
            if problem := _problem(utterance, fits_decoder, named if name == HELD_OUT else set()):
                notes.append(FileNote("skipped", utterance.name, problem))
            else:
                sets[name].append(utterance)
    readings = Counter(utterance.sentence for utterance in sets[HELD_OUT])  # all those of one sentence go together
    held = choose_held_out(readings, min(valid_share * readings.total(), MAX_HELD_OUT), may_exceed=True)
    train = [utterance for utterance in sets[HELD_OUT] if utterance.sentence not in held]
    if not train:
        reasons = "".join(f"\n  {note}" for note in notes[:10])
        raise MelismaError(f"No recording has words to train on. Put each one's in a .txt of the same name.{reasons}")
    sets[HELD_OUT] = [utterance for utterance in sets[HELD_OUT] if utterance.sentence in held]
    return SpeechCorpus(found, train, {name: each for name, each in sets.items() if each}, notes)


def report_utterances(corpus: SpeechCorpus, transcriber: str | None, folder: Path) -> None:
    for name, each in {"training": corpus.train, **corpus.valid}.items():
        length, labelled = duration_text(sum(u.seconds for u in each)), sum(u.words.model_labelled for u in each)
        log.info(f"{name}: {len(each)} utterances, {length}; {labelled} of them model-labelled")
    found = [("recordings" if name == HELD_OUT else name, u) for name, each in corpus.found.items() for u in each]
    for note in corpus.notes:
        log.warning(str(note))
    write_json(folder / "data_report.json", {"format_version": 1, "files": list(map(dataclasses.asdict, corpus.notes))})
    labels = [{"set": name, "clip": u.name, "text": u.words.text} for name, u in found if u.words.model_labelled]
    write_json(folder / TRANSCRIPTS, {"format_version": 1, "model_labelled_by": transcriber, "clips": labels})


def _problem(utterance: Utterance, fits_decoder: Callable[[str], bool], barred: set[str]) -> str | None:
    if not utterance.sentence:
        return "no words were heard in it"
    if not utterance.fits_ctc:
        return f"its text is too long for CTC: {len(utterance.sentence)} characters in {utterance.seconds:.1f} s"
    if not fits_decoder(utterance.words.text):
        return "its text is too long for Whisper's decoder"
    return "a validation set has its sentence" if utterance.sentence in barred else None

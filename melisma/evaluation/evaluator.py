"""Converting a folder with one or more systems, and scoring each result beside its source and the real singer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from melisma.asr.lyrics import Reference, lyrics_beside, normalised
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.data.discovery import Recording
from melisma.dsp.bandwidth import RESAMPLER_PASSBAND
from melisma.errors import AudioError, MelismaError
from melisma.evaluation.excerpts import Excerpt
from melisma.evaluation.scorer import Measured, RealSinging, Scorer, likeness, score
from melisma.evaluation.signals import Scores, measured_shift
from melisma.evaluation.systems import Rendition, SourceSong, System
from melisma.io.console import advance, log, progress_bar

MAX_REFERENCES = 8  # recordings of a singer that make up their timbre and their texture


@dataclass(frozen=True)
class Row:
    """One file, sung by one singer of one voice."""

    voice: str
    file: str
    singer: str
    is_own: bool  # the file is a recording of that singer
    shift: float
    scores: Scores
    source_scores: Scores  # the same measures of the unconverted file
    words: Reference | None
    transcript: str
    source_transcript: str
    excerpt: Excerpt
    source_excerpt: Excerpt

    def weight(self, measure: str) -> int:
        """In a mean over rows. An error rate is all the edits over all the words or characters."""
        text = normalised(self.words.text) if self.words else ""
        return {"wer": len(text.split()), "cer": len(text)}.get(measure, 1)


@dataclass
class Evaluation:
    not_measured: dict[str, str]  # the reason, by group of measures
    rows: list[Row] = field(default_factory=list)
    real_likeness: dict[str, list[float]] = field(default_factory=dict)  # of each reference to its singer's others
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by file
    warnings: dict[str, Sequence[str]] = field(default_factory=dict)  # that each system's training gave

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(row.voice for row in self.rows))


@dataclass(frozen=True)
class EvaluationPlan:
    """Without a `singer`, a singer's own files go to that singer and all others to every singer."""

    singer: str | None = None
    language: str | None = None
    encoding: str | None = None  # of the lyrics that are not Unicode


class Evaluator:
    def __init__(self, systems: Mapping[str, System], scorer: Scorer, plan: EvaluationPlan) -> None:
        self.systems, self.scorer, self.plan = systems, scorer, plan
        self._real: dict[str, dict[Recording, RealSinging]] = {}

    def __call__(self, recordings: Sequence[Recording], references: Sequence[Recording]) -> Evaluation:
        """`references` are real recordings of the singers. Their files among `recordings` serve if there are none."""
        warnings = {label: system.warnings for label, system in self.systems.items()}
        result = Evaluation(self.scorer.not_measured, warnings=warnings)
        for singer in sorted({singer for system in self.systems.values() for singer in system.singers}):
            found = self._real[singer] = self._real_singing(singer, references, recordings)
            cosines = (likeness(own.timbre, self._others(singer, recording)) for recording, own in found.items())
            result.real_likeness[singer] = [each for each in cosines if each is not None]
        with progress_bar("Evaluating") as bar:
            for number, recording in enumerate(recordings, 1):
                with _skipping(recording.name, result):
                    self._add_rows(recording, result)
                advance(bar, number / len(recordings))
        result.rows.sort(key=lambda row: list(self.systems).index(row.voice))
        if not result.rows:
            raise MelismaError(f"None of the {len(recordings)} files could be used. Name a folder of sung recordings.")
        return result

    def _real_singing(self, singer: str, *sources: Sequence[Recording]) -> dict[Recording, RealSinging]:
        """From the first of the `sources` that has any."""
        found: dict[Recording, RealSinging] = {}
        for recordings in sources:
            for recording in (each for each in recordings if each.singer == singer and len(found) < MAX_REFERENCES):
                with suppress(AudioError):
                    found[recording] = self.scorer.real_singing(recording.path)
            if found:
                return found
        log.warning(f"There is no real recording of {singer} to compare the timbre with. Name some with --references.")
        return found

    def _others(self, singer: str, without: Recording) -> list[RealSinging]:
        """A singer is never known by the very file that is being scored."""
        return [real for each, real in self._real.get(singer, {}).items() if not each.path.samefile(without.path)]

    def _add_rows(self, recording: Recording, result: Evaluation) -> None:
        file = open_audio(recording.path)
        source = self.scorer.analyse(file, self.plan.language)
        song = SourceSong(recording, np.concatenate(list(scan_audio(file).mono())), file.sample_rate, source.melody)
        lyrics, excerpt = lyrics_beside(recording.path, self.plan.encoding), Excerpt.of(source)
        words = lyrics or (Reference(_text(source), True) if source.transcript else None)

        def row(label: str, sung: Rendition) -> Row:
            sound = self.scorer.analyse(sung.audio, source=source)
            shift = measured_shift(source.melody, sound.melody) if sung.shift is None else sung.shift
            top = min(sung.bandwidth_hz, RESAMPLER_PASSBAND * song.sample_rate / 2) if sung.bandwidth_hz else None
            real, top = self._others(sung.singer, recording), None if shift else top
            scores = score(sound, source, shift, words, real, top), score(source, source, 0, words, real, top)
            names = label, recording.name, sung.singer, sung.singer == recording.singer
            return Row(*names, shift, *scores, words, _text(sound), _text(source), Excerpt.of(sound), excerpt)

        for label, system in self.systems.items():
            own = [recording.singer] if recording.singer in system.singers else system.singers
            for singer in [self.plan.singer] if self.plan.singer else own:
                with _skipping(f"{recording.name} as {singer} in {label}", result):
                    result.rows.append(row(label, system.sing(song, singer)))


@contextmanager
def _skipping(name: str, result: Evaluation) -> Iterator[None]:
    try:
        yield
    except AudioError as error:
        log.warning(str(error))
        result.skipped[name] = error.reason


def _text(sound: Measured) -> str:
    return sound.transcript.text if sound.transcript else ""

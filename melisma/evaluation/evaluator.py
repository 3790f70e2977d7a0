"""Converting a folder with one or more voices, and scoring each result beside its source and the real singer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from melisma.asr.lyrics import Reference, lyrics_beside
from melisma.audio.melody import Melody
from melisma.audio.meta import scan_audio
from melisma.audio.reading import ArraySource, open_audio
from melisma.data.discovery import Recording
from melisma.data.singers import Singer
from melisma.dsp.bandwidth import RESAMPLER_PASSBAND
from melisma.errors import AudioError, MelismaError
from melisma.evaluation.excerpts import Excerpt
from melisma.evaluation.pretrained import centre
from melisma.evaluation.scorer import Measured, Scorer, score
from melisma.evaluation.signals import Scores
from melisma.inference.controls import Options
from melisma.inference.voice import Voice
from melisma.io.console import advance, log, progress_bar
from melisma.music.ranges import octave_shift

MAX_REFERENCES = 8  # recordings of a singer that make up their timbre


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


@dataclass
class Evaluation:
    not_measured: dict[str, str]  # the reason, by group of measures
    rows: list[Row] = field(default_factory=list)
    real_likeness: dict[str, list[float]] = field(default_factory=dict)  # of each reference to its singer's others
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by file


@dataclass(frozen=True)
class Plan:
    """How to convert. Without a `singer`, a singer's own files go to that singer and all others to every singer."""

    singer: str | None = None
    shift: float | str = "auto"
    language: str | None = None
    options: Options = field(default_factory=lambda: Options())
    encoding: str | None = None  # of the lyrics that are not Unicode


class Evaluator:
    def __init__(self, voices: Mapping[str, Voice], scorer: Scorer, plan: Plan) -> None:
        self.voices, self.scorer, self.plan = voices, scorer, plan
        self._timbres: dict[str, dict[Recording, np.ndarray]] = {}
        self._recordings: Sequence[Recording] = ()
        self._shared_octaves: dict[tuple[str, str], float] = {}

    def __call__(self, recordings: Sequence[Recording], references: Sequence[Recording]) -> Evaluation:
        """`references` are real recordings of the singers. Their files among `recordings` serve if there are none."""
        result, self._recordings = Evaluation(self.scorer.not_measured), recordings
        if "timbre" not in result.not_measured:
            for singer in sorted({singer for voice in self.voices.values() for singer in voice.singers}):
                self._learn_timbre(singer, references, recordings)
                found = self._timbres[singer]
                others = ((timbre, self._target(singer, recording)) for recording, timbre in found.items())
                result.real_likeness[singer] = [float(own @ rest) for own, rest in others if rest is not None]
        with progress_bar("Evaluating") as bar:
            for number, recording in enumerate(recordings, 1):
                try:
                    result.rows += self._rows(recording)
                except AudioError as error:
                    log.warning(str(error))
                    result.skipped[recording.name] = error.reason
                advance(bar, number / len(recordings))
        if not result.rows:
            raise MelismaError(f"None of the {len(recordings)} files could be used. Name a folder of sung recordings.")
        return result

    def _learn_timbre(self, singer: str, *sources: Sequence[Recording]) -> None:
        found = self._timbres[singer] = {}
        for recordings in sources:
            for recording in (each for each in recordings if each.singer == singer and len(found) < MAX_REFERENCES):
                try:
                    if (timbre := self.scorer.timbre_of(recording.path)) is not None:
                        found[recording] = timbre
                except AudioError:
                    continue
            if found:
                return
        log.warning(f"There is no real recording of {singer} to compare the timbre with. Name some with --references.")

    def _target(self, singer: str, without: Recording) -> np.ndarray | None:
        """A singer's timbre, never measured on the very file that is being scored."""
        known = self._timbres.get(singer, {})
        others = [timbre for each, timbre in known.items() if not each.path.samefile(without.path)]
        return centre(others) if others else None

    def _octave(self, label: str, choice: str, melody: Melody, singer: Singer) -> float:
        if not str(self.plan.shift).startswith("shared"):
            return octave_shift(melody, singer)
        if (label, choice) not in self._shared_octaves:
            files = [each.path for each in self._recordings if each.singer != singer.name]
            self._shared_octaves[label, choice] = self.voices[label].shared_shift(files, choice)
        return self._shared_octaves[label, choice]

    def _rows(self, recording: Recording) -> Iterator[Row]:
        file = open_audio(recording.path)
        source = self.scorer.analyse(file, self.plan.language)
        samples, excerpt = np.concatenate(list(scan_audio(file).mono())), Excerpt.of(source)
        lyrics = lyrics_beside(recording.path, self.plan.encoding)
        words = lyrics or (Reference(_text(source), True) if source.transcript else None)
        for label, voice in self.voices.items():
            own = [recording.singer] if recording.singer in voice.singers else voice.singers
            for choice in [self.plan.singer] if self.plan.singer else own:
                request = voice.request(choice, self.plan.shift, **self.plan.options)
                singer, shift = request.singer, request.shift
                is_own = singer.name == recording.singer
                if shift is None:
                    shift = request.offset + (0.0 if is_own else self._octave(label, choice, source.melody, singer))
                options = self.plan.options.copy()
                if is_own:  # its waveform already is that singer's, and would flatter any model
                    options["excitation"] = "pulses"
                output = voice.convert(samples, file.sample_rate, choice, shift, **options)
                sound = self.scorer.analyse(ArraySource(output, file.sample_rate), _language(source))
                top = (
                    min(singer.bandwidth_hz, RESAMPLER_PASSBAND * file.sample_rate / 2)
                    if is_own and not shift
                    else None
                )
                target = self._target(singer.name, recording)
                yield Row(
                    label,
                    recording.name,
                    singer.name,
                    is_own,
                    shift,
                    score(sound, source, shift, words, target, top),
                    score(source, source, 0, words, target, top),
                    words,
                    _text(sound),
                    _text(source),
                    Excerpt.of(sound),
                    excerpt,
                )


def _language(sound: Measured) -> str | None:
    return sound.transcript.language if sound.transcript else None


def _text(sound: Measured) -> str:
    return sound.transcript.text if sound.transcript else ""

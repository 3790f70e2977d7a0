"""Sound, pictures and words from a voice in training, for TensorBoard and `RUN/samples/`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from melisma.asr.error_rates import error_rates
from melisma.asr.lyrics import Reference, lyrics_beside
from melisma.asr.recognizers import Recognizer, Transcript
from melisma.config import Config
from melisma.data.clips import Clip
from melisma.data.singers import Singer
from melisma.errors import MelismaError
from melisma.evaluation.pretrained import NotMeasured, if_available
from melisma.evaluation.signals import melody_scores
from melisma.features.extractor import FeatureExtractor
from melisma.models.svc.model import SVCModel
from melisma.models.vocoders import Vocoder
from melisma.training.samples import Cell, SampleManager, in_turn
from melisma.training.svc.batches import Batch, sung_as

HEADS = ("clip", "mel error", "pitch accuracy", "reference words", "recognised words", "WER", "CER")


@dataclass(frozen=True)
class Example:
    name: str
    mel_error: float
    pitch_accuracy: float | None
    words: tuple[Reference, str] | NotMeasured  # what was sung, and what the recogniser made of the result


class Previewer:
    def __init__(
        self,
        config: Config,
        extractor: FeatureExtractor,
        vocoder: Vocoder,
        singers: Sequence[Singer],
        batch_of: Callable[[Clip, int], Batch],
        samples: SampleManager,
    ) -> None:
        self.config, self.extractor, self.singers, self.batch_of = config, extractor, singers, batch_of
        self.vocoder, self.samples, self.mel = vocoder.to(extractor.device), samples, config.features.mel
        self._transcripts: dict[tuple[str, int], Transcript] = {}

    @cached_property
    def recognizer(self) -> Recognizer | NotMeasured:
        def load(name: str) -> Recognizer:
            from melisma.formats.recognizer import load_recognizer  # which imports transformers

            return load_recognizer(name, self.extractor.device)

        return if_available(load, self.config.preview.recognizer, "words")

    def __call__(self, model: SVCModel, sets: dict[str, list[Clip]], step: int) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, clips in sets.items():
            chosen = enumerate(in_turn((clip.singer for clip in clips), self.config.preview.clips), 1)
            examples = [self._example(model, f"{name}-{n}", clips[index], index, step) for n, index in chosen]
            self.samples.add_table(f"{name}/examples", HEADS, map(_row, examples), step)
            accuracies = [each.pitch_accuracy for each in examples if each.pitch_accuracy is not None]
            figures = {
                "mel_error": fmean(each.mel_error for each in examples),
                "pitch_accuracy": fmean(accuracies) if accuracies else None,
                **error_rates((e.words[0].text, e.words[1]) for e in examples if isinstance(e.words, tuple)),
            }
            scores |= {f"preview/{name}/{key}": value for key, value in figures.items() if value is not None}
        return scores

    def show_batch(self, batch: Batch, step: int) -> None:
        item, features = 0, batch.features
        melody = features.melody[item]
        loud = features.template[item] + features.loudness[item, :, None]
        self.samples.add_mels("training/batch", {"mel": features.mel[item], "template + loudness": loud}, melody, step)

    def _example(self, model: SVCModel, tag: str, clip: Clip, index: int, step: int) -> Example:
        batch = self.batch_of(clip, index)
        target, melody = batch.features.mel[0], batch.features.melody[0]
        generated, prior = (
            batch.generate(model, self.config.sampling.plain())[0],
            model.encoder(batch.inputs(model)).prior,
        )
        mels = {"target": target, **({} if prior is None else {"prior": prior[0]}), "generated": generated}
        self.samples.add_mels(f"{tag}/mels", mels, melody, step)
        audio = self.vocoder(generated, melody).cpu().numpy()
        self.samples.add_audio(tag, "target", clip.audio(), step)
        self.samples.add_audio(tag, "generated", audio, step)
        if len(self.singers) > 1:
            self.samples.add_audio(tag, "converted", self._as_next_singer(model, batch), step)
        return Example(
            f"{tag}: {clip.name}",
            float(batch.frame_sum((generated - target).abs()[None])) / batch.weight,
            melody_scores(melody, self.extractor.pitch(audio))["pitch_accuracy"],
            self._words(tag, clip, audio),
        )

    def _as_next_singer(self, model: SVCModel, batch: Batch) -> np.ndarray:
        shares = batch.singer[0].roll(1)
        batch = sung_as(batch, self.singers[int(shares.argmax())], shares, self.extractor.mel)
        return self.vocoder(batch.generate(model, self.config.sampling)[0], batch.features.melody[0]).cpu().numpy()

    def _words(self, tag: str, clip: Clip, audio: np.ndarray) -> tuple[Reference, str] | NotMeasured:
        if isinstance(self.recognizer, NotMeasured):
            return self.recognizer
        if (tag, clip.index) not in self._transcripts:
            self._transcripts[tag, clip.index] = self.recognizer(clip.audio(), self.mel.sample_rate)
        source = self._transcripts[tag, clip.index]
        # Lyrics belong to a whole recording, so they serve only a clip that is one.
        is_whole = clip.frames == sum(clip.take.summary.slices)
        try:
            lyrics = lyrics_beside(clip.take.recording.path, self.config.recognizer.encoding) if is_whole else None
        except MelismaError as error:
            return NotMeasured(str(error))
        transcript = self.recognizer(audio, self.mel.sample_rate, source.language)
        return lyrics or Reference(source.text, model_labelled=True), transcript.text


def _row(example: Example) -> list[Cell]:
    if isinstance(example.words, NotMeasured):
        words: list[Cell] = [f"not measured: {example.words.reason}", "", "not measured", "not measured"]
    else:
        reference, transcript = example.words
        words = [
            f"{reference.text} ({reference.origin})",
            transcript,
            *error_rates([(reference.text, transcript)]).values(),
        ]
    return [example.name, example.mel_error, example.pitch_accuracy, *words]

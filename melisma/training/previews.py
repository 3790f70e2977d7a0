"""Sound, pictures and words from a voice in training, for TensorBoard and `RUN/samples/`."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from melisma.audio.mel import live_bands
from melisma.audio.writing import write_audio
from melisma.config import Config
from melisma.data.clips import Clip
from melisma.evaluation.listeners import NotMeasured, Recognizer, Transcript, if_available, load_recognizer
from melisma.evaluation.pictures import Panel, draw, pixels
from melisma.evaluation.signals import melody_scores
from melisma.evaluation.words import Reference, error_rates, lyrics_beside
from melisma.features.extractor import FeatureExtractor, harmonic_template
from melisma.inference.controls import octave_shift
from melisma.models.card import as_text
from melisma.models.svc.model import SVCModel
from melisma.models.vocoders import build_vocoder
from melisma.records import Batch, Melody, Singer
from melisma.storage import remove

KEPT_SAMPLES = 5  # folders; TensorBoard keeps them all
PEAK = 0.95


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
        singers: Sequence[Singer],
        batch_of: Callable[[Clip, int], Batch],
        board: SummaryWriter,
        folder: Path,
    ) -> None:
        self.config, self.extractor, self.singers, self.batch_of = config, extractor, singers, batch_of
        self.board, self.folder, self.mel = board, folder, config.features.mel
        self.vocoder = build_vocoder(config.vocoder, self.mel).to(extractor.device)
        self._transcripts: dict[tuple[str, int], Transcript] = {}

    @cached_property
    def recognizer(self) -> Recognizer | NotMeasured:
        name = self.config.preview.recognizer
        return if_available(lambda name: load_recognizer(name, self.extractor.device), name, "words")

    def __call__(self, model: SVCModel, sets: dict[str, list[Clip]], step: int) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, clips in sets.items():
            chosen = enumerate(_spread(clips)[: self.config.preview.clips], 1)
            examples = [self._example(model, f"{name}-{n}", clips[index], index, step) for n, index in chosen]
            self.board.add_text(f"{name}/examples", _table(examples), step)
            accuracies = [each.pitch_accuracy for each in examples if each.pitch_accuracy is not None]
            figures = {
                "mel_error": fmean(each.mel_error for each in examples),
                "pitch_accuracy": fmean(accuracies) if accuracies else None,
                **error_rates((e.words[0].text, e.words[1]) for e in examples if isinstance(e.words, tuple)),
            }
            scores |= {f"preview/{name}/{key}": value for key, value in figures.items() if value is not None}
        for old in sorted(self.folder.glob("step-*"), key=lambda path: path.stat().st_mtime)[:-KEPT_SAMPLES]:
            remove(old)
        return scores

    def show_batch(self, batch: Batch, step: int) -> None:
        item, features = 0, batch.features
        melody = Melody(features.pitch[item], features.voiced[item])
        loud = features.template[item] + features.loudness[item, :, None]
        self._draw("training/batch", {"mel": features.mel[item], "template + loudness": loud}, melody, step)

    def _example(self, model: SVCModel, tag: str, clip: Clip, index: int, step: int) -> Example:
        batch = self.batch_of(clip, index)
        target, melody = batch.features.mel[0], Melody(batch.features.pitch[0], batch.features.voiced[0])
        generated, prior = model.generate(batch, self.config.sampling)[0], model.encoder(batch).prior
        mels = {"target": target, **({} if prior is None else {"prior": prior[0]}), "generated": generated}
        self._draw(f"{tag}/mels", mels, melody, step)
        audio = self.vocoder(generated, melody).cpu().numpy()
        self._play(tag, "target", clip.audio(), step)
        self._play(tag, "generated", audio, step)
        if len(self.singers) > 1:
            self._play(tag, "converted", self._as_next_singer(model, batch, melody), step)
        return Example(
            f"{tag}: {clip.name}",
            float(batch.frame_sum((generated - target).abs()[None])) / batch.weight,
            melody_scores(melody, self.extractor.pitch(audio))["pitch_accuracy"],
            self._words(tag, clip, audio),
        )

    def _as_next_singer(self, model: SVCModel, batch: Batch, melody: Melody) -> np.ndarray:
        shares = batch.singer.roll(1, dims=1)
        singer = self.singers[int(shares.argmax())]
        melody = melody.shifted(octave_shift(melody, singer))
        template = harmonic_template(melody, self.extractor.mel)
        features = replace(batch.features, pitch=melody.pitch[None], template=template[None])
        bands = live_bands(self.mel, singer.bandwidth_hz)[None, None].to(shares.device)
        mel = model.generate(replace(batch, features=features, singer=shares, bands=bands), self.config.sampling)
        return self.vocoder(mel[0], melody).cpu().numpy()

    def _words(self, tag: str, clip: Clip, audio: np.ndarray) -> tuple[Reference, str] | NotMeasured:
        if isinstance(self.recognizer, NotMeasured):
            return self.recognizer
        if (tag, clip.index) not in self._transcripts:
            self._transcripts[tag, clip.index] = self.recognizer(clip.audio(), self.mel.sample_rate)
        source = self._transcripts[tag, clip.index]
        # Lyrics belong to a whole recording, so they serve only a clip that is one.
        lyrics = lyrics_beside(clip.take.recording.path) if len(clip.take.summary.slices) == 1 else None
        heard = self.recognizer(audio, self.mel.sample_rate, source.language)
        return lyrics or Reference(source.text, model_labelled=True), heard.text

    def _draw(self, tag: str, mels: dict[str, Tensor], melody: Melody, step: int) -> None:
        panels = [Panel(title, mel.float().cpu().numpy(), melody) for title, mel in mels.items()]
        self.board.add_image(tag, pixels(draw(panels, self.mel)), step, dataformats="HWC")

    def _play(self, tag: str, kind: str, audio: np.ndarray, step: int) -> None:
        audio = audio / max(np.abs(audio).max() / PEAK, 1)
        self.board.add_audio(f"{tag}/{kind}", torch.from_numpy(audio), step, self.mel.sample_rate)
        comment = "" if kind == "target" else "A converted voice, made with Melisma."
        write_audio(self.folder / f"step-{step:08d}" / f"{tag}-{kind}.wav", [audio], self.mel.sample_rate, comment)


def _spread(clips: Sequence[Clip]) -> list[int]:
    """The clips' indices, taking the singers in turn."""
    singers: dict[str, list[int]] = {}
    for index, clip in enumerate(clips):
        singers.setdefault(clip.singer, []).append(index)
    return [index for turn in itertools.zip_longest(*singers.values()) for index in turn if index is not None]


def _table(examples: Sequence[Example]) -> str:
    def number(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    rows = [["clip", "mel error", "pitch accuracy", "reference words", "recognised words", "WER", "CER"], ["---"] * 7]
    for example in examples:
        if isinstance(example.words, NotMeasured):
            words = [f"not measured: {example.words.reason}", "", "not measured", "not measured"]
        else:
            reference, heard = example.words
            rates = error_rates([(reference.text, heard)]).values()
            words = [f"{reference.text} ({reference.origin})", heard, *map(number, rates)]
        rows.append([example.name, number(example.mel_error), number(example.pitch_accuracy), *words])
    return "\n".join(f"| {' | '.join(map(as_text, row))} |" for row in rows)

"""A recogniser in training reads its validation sets, by every decoding."""

from collections.abc import Sequence
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from melisma.asr.error_rates import error_rates
from melisma.asr.finetuned import TrainedRecognizer
from melisma.config import Config, MelConfig
from melisma.modules.whisper import FFT_SIZE, HOP, SAMPLE_RATE
from melisma.training.asr.batches import SpeechLoader
from melisma.training.asr.utterances import Utterance
from melisma.training.samples import Cell, Gallery, in_turn

NATS = 4.6  # of magnitude, in one unit of Whisper's log-mel
BLANK_SIGN = "·"


class ReadingPreviewer:
    def __init__(
        self, config: Config, listener: TrainedRecognizer, loader: SpeechLoader, board: SummaryWriter, folder: Path
    ) -> None:
        self.config, self.listener, self.loader = config, listener, loader
        mel = MelConfig(SAMPLE_RATE, FFT_SIZE, hop=HOP // 2, bands=len(loader.log_mel.filters))
        self.gallery = Gallery(board, folder, mel)

    def __call__(self, sets: dict[str, list[Utterance]], step: int) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, whole in sets.items():
            chosen = [
                whole[i] for i in in_turn((u.clips[0].singer for u in whole), self.config.recognizer.scored_clips)
            ]
            readings = [self.listener.readings(each.audio(), self.config.recognizer.beams) for each in chosen]
            for decoding in readings[0]:
                rates = error_rates((u.words.text, heard[decoding]) for u, heard in zip(chosen, readings, strict=True))
                scores |= {f"preview/{name}/{decoding}_{key}": rate for key, rate in rates.items() if rate is not None}
            self._show(name, list(zip(chosen, readings, strict=True))[: self.config.preview.clips], step)
        return scores

    def _show(self, name: str, examples: Sequence[tuple[Utterance, dict[str, str]]], step: int) -> None:
        rows: list[list[Cell]] = []
        for number, (utterance, heard) in enumerate(examples, 1):
            tag, words = f"{name}-{number}", utterance.words
            rows += [[f"{tag}: {utterance.name}", f"target ({words.origin})", words.text, "", ""]]
            path = self.listener.posteriors(utterance.audio()).argmax(1).tolist()
            rows += [["", "uncollapsed CTC", self.listener.trained.text(path, BLANK_SIGN), "", ""]]
            rows += [["", how, text, *error_rates([(words.text, text)]).values()] for how, text in heard.items()]
            before, after = (NATS * self.loader([utterance], seeds).mel[0] for seeds in (None, [step + number]))
            self.gallery.draw(f"{tag}/mels", {"before augmentation": before, "after": after}, None, step)
            self.gallery.play(tag, "target", utterance.audio(), step)
        self.gallery.table(f"{name}/examples", ("clip", "", "words", "WER", "CER"), rows, step)

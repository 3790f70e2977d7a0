"""Previews of a recogniser in training: its validation sets, transcribed by every decoding."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch.utils.tensorboard import SummaryWriter

from melisma.asr.error_rates import error_rates
from melisma.asr.finetuned import FineTunedRecognizer
from melisma.config import Config, MelConfig
from melisma.modules.whisper import FFT_SIZE, HOP, SAMPLE_RATE
from melisma.training.asr.batches import SpeechCollator
from melisma.training.asr.utterances import Utterance
from melisma.training.samples import Cell, SampleManager, in_turn

NATS = 4.6  # of magnitude, in one unit of Whisper's log-mel
BLANK_SIGN = "·"


class RecognizerPreviewer:
    def __init__(
        self,
        config: Config,
        recognizer: FineTunedRecognizer,
        loader: SpeechCollator,
        board: SummaryWriter,
        folder: Path,
    ) -> None:
        self.config, self.recognizer, self.loader = config, recognizer, loader
        mel = MelConfig(SAMPLE_RATE, FFT_SIZE, hop=HOP // 2, bands=len(loader.log_mel.filters))
        self.samples = SampleManager(board, folder, mel)

    def __call__(self, sets: dict[str, list[Utterance]], step: int) -> dict[str, float]:
        scores: dict[str, float] = {}
        for name, whole in sets.items():
            chosen = [
                whole[i] for i in in_turn((u.clips[0].singer for u in whole), self.config.recognizer.scored_clips)
            ]
            results = [self.recognizer.decode_all(each.audio(), self.config.recognizer.beams) for each in chosen]
            decodings = [texts for texts, _ in results]
            for decoding in decodings[0]:
                rates = error_rates((u.words.text, texts[decoding]) for u, texts in zip(chosen, decodings, strict=True))
                scores |= {f"preview/{name}/{decoding}_{key}": rate for key, rate in rates.items() if rate is not None}
            self._show(name, list(zip(chosen, results, strict=True))[: self.config.preview.clips], step)
        return scores

    def _show(
        self, name: str, examples: Sequence[tuple[Utterance, tuple[dict[str, str], np.ndarray]]], step: int
    ) -> None:
        rows: list[list[Cell]] = []
        for number, (utterance, (texts, log_probs)) in enumerate(examples, 1):
            tag, words = f"{name}-{number}", utterance.words
            rows += [[f"{tag}: {utterance.name}", f"target ({words.origin})", words.text, "", ""]]
            path = log_probs.argmax(1).tolist()
            rows += [["", "uncollapsed CTC", self.recognizer.meta.text(path, BLANK_SIGN), "", ""]]
            rows += [["", how, text, *error_rates([(words.text, text)]).values()] for how, text in texts.items()]
            before, after = (NATS * self.loader([utterance], seeds).mel[0] for seeds in (None, [step + number]))
            self.samples.add_mels(f"{tag}/mels", {"before augmentation": before, "after": after}, None, step)
            self.samples.add_audio(tag, "target", utterance.audio(), step)
        self.samples.add_table(f"{name}/examples", ("clip", "", "words", "WER", "CER"), rows, step)

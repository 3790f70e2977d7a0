"""A recogniser's folder, which is also an ordinary Whisper's for `transformers`."""

import copy
import dataclasses
from pathlib import Path
from typing import Any

import torch

from melisma.asr.finetuned import FineTunedRecognizer
from melisma.asr.ngrams import Counts, NGrams
from melisma.asr.recognizers import CTCRecognizer, Recognizer, WhisperRecognizer
from melisma.io.atomic import revised
from melisma.io.hub import locate_model
from melisma.io.pretrained import load_whisper
from melisma.io.tensors import CONFIG, WEIGHTS, read_weights, save_tensors, with_prefix, with_weights
from melisma.io.text import read_json, write_json
from melisma.models.recognizer.head import FORMAT, PREFIX, SECTION, CTCHead, RecognizerMeta
from melisma.models.recognizer.model import RecognizerModel

NGRAMS = "ngrams.json"


def save_recognizer(folder: Path, model: RecognizerModel, processor: Any, counts: Counts) -> None:
    whisper, config = model.whisper, copy.deepcopy(model.whisper.config)
    meta = dataclasses.asdict(model.meta)
    if model.meta.level == RecognizerMeta.level:
        del meta["level"]
    setattr(config, SECTION, FORMAT.stamped(meta))
    weights = {**whisper.model.state_dict(prefix="model."), **model.ctc.state_dict(prefix=PREFIX)}
    with revised(folder, WEIGHTS) as scratch:
        save_tensors(scratch / WEIGHTS, weights, {"format": "pt"})
        write_json(scratch / NGRAMS, counts)
        for part in (config, whisper.generation_config, processor):
            part.save_pretrained(scratch)


def read_recognizer(folder: Path, meta: RecognizerMeta) -> tuple[RecognizerModel, Any, NGrams]:
    """The model, its `transformers` processor, and its language model."""
    whisper, processor = load_whisper(folder)
    weights = with_prefix(read_weights(folder, lambda name: name.startswith(PREFIX)), PREFIX)
    head = with_weights(lambda: CTCHead(whisper.config.d_model, meta), weights, folder / CONFIG)
    model = RecognizerModel(whisper, meta)
    model.ctc = head
    return model.eval(), processor, NGrams(read_json(folder / NGRAMS), len(meta.alphabet))


def load_recognizer(name: str, device: torch.device, beams: int = 1) -> Recognizer:
    folder = locate_model(name).folder
    settings = read_json(folder / "config.json")
    if settings.get("model_type") != "whisper":
        return CTCRecognizer(folder, device, beams)
    if meta := RecognizerMeta.found_in(settings):
        model, processor, ngrams = read_recognizer(folder, meta)
        return FineTunedRecognizer(model.to(device), processor, ngrams, beams)
    whisper, processor = load_whisper(folder)
    return WhisperRecognizer(whisper.to(device), processor, beams)

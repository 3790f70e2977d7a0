"""The recogniser and its folder, which is also an ordinary Whisper's for `transformers`."""

import copy
import dataclasses
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from melisma.asr.ngrams import Counts, NGrams
from melisma.errors import MelismaError
from melisma.io.atomic import read_json, revised, write_json
from melisma.io.pretrained import load_whisper
from melisma.io.tensors import CONFIG, WEIGHTS, read_weights, save_tensors, with_prefix, with_weights
from melisma.models.recognizer.head import FORMAT_VERSION, PREFIX, SECTION, CTCHead, Trained
from melisma.modules.blocks import BlockList
from melisma.modules.whisper import LogMel, encode

NGRAMS = "ngrams.json"


class RecognizerModel(nn.Module):
    def __init__(self, whisper: Any, trained: Trained) -> None:
        super().__init__()
        self.whisper, self.trained = whisper, trained
        for half in (whisper.model.encoder, whisper.model.decoder):
            half.layers = BlockList(half.layers)
        self.log_mel = LogMel(whisper.config.num_mel_bins)
        self.ctc = CTCHead(whisper.config.d_model, trained)

    def freeze(self) -> None:
        """The embeddings stay as they are too: they are most of a small Whisper, and a corpus shows few of them."""
        encoder, decoder, count = self.whisper.model.encoder, self.whisper.model.decoder, self.trained.frozen_layers
        if count > len(encoder.layers):
            raise MelismaError(f"The encoder has {len(encoder.layers)} layers. Lower recognizer.frozen_layers.")
        lower = [encoder.conv1, encoder.conv2, *list(encoder.layers)[:count]] if count else []
        unused = [decoder] if self.trained.ctc_weight == 1 else []
        for part in (encoder.embed_positions, decoder.embed_tokens, decoder.embed_positions, *lower, *unused):
            part.requires_grad_(False)

    def states(self, mel: Tensor, mask: Tensor | None = None) -> Tensor:
        """[B, 2 * frames, bands] to [B, frames, width]."""
        encoder = self.whisper.model.encoder
        return encoder.layer_norm(encode(encoder, mel, mask))

    def next_tokens(self, tokens: Tensor, states: Tensor, mask: Tensor, wanted: Tensor) -> Tensor:
        """The logits [N, vocabulary] of what follows `tokens` [B, length], at the N places where `wanted` is true."""
        decoder, length = self.whisper.model.decoder, tokens.shape[1]
        hidden = decoder.embed_tokens(tokens) + decoder.embed_positions.weight[:length]
        past = torch.ones(length, length, dtype=torch.bool, device=tokens.device).tril()[None, None]
        hidden = decoder.layers(hidden, past, states, mask[:, None, None])
        return self.whisper.proj_out(decoder.layer_norm(hidden[wanted])).float()


def save_recognizer(folder: Path, model: RecognizerModel, processor: Any, counts: Counts) -> None:
    whisper, config = model.whisper, copy.deepcopy(model.whisper.config)
    setattr(config, SECTION, {"format_version": FORMAT_VERSION, **dataclasses.asdict(model.trained)})
    weights = {**whisper.model.state_dict(prefix="model."), **model.ctc.state_dict(prefix=PREFIX)}
    with revised(folder, WEIGHTS) as scratch:
        save_tensors(scratch / WEIGHTS, weights, {"format": "pt"})
        write_json(scratch / NGRAMS, counts)
        for part in (config, whisper.generation_config, processor):
            part.save_pretrained(scratch)


def read_recognizer(folder: Path, trained: Trained) -> tuple[RecognizerModel, Any, NGrams]:
    """The model, its `transformers` processor, and its language model."""
    whisper, processor = load_whisper(folder)
    weights = with_prefix(read_weights(folder, lambda name: name.startswith(PREFIX)), PREFIX)
    head = with_weights(lambda: CTCHead(whisper.config.d_model, trained), weights, folder / CONFIG)
    model = RecognizerModel(whisper, trained)
    model.ctc = head
    return model.eval(), processor, NGrams(read_json(folder / NGRAMS), len(trained.alphabet))

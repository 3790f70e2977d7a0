"""A Whisper with a CTC head beside its decoder."""

from typing import Any

import torch
from torch import Tensor, nn

from melisma.errors import MelismaError
from melisma.models.recognizer.head import CTCHead, RecognizerMeta
from melisma.modules.blocks import BlockList
from melisma.modules.whisper import LogMel, encode


class RecognizerModel(nn.Module):
    def __init__(self, whisper: Any, meta: RecognizerMeta) -> None:
        super().__init__()
        self.whisper, self.meta = whisper, meta
        for half in (whisper.model.encoder, whisper.model.decoder):
            half.layers = BlockList(half.layers)
        self.log_mel = LogMel(whisper.config.num_mel_bins)
        self.ctc = CTCHead(whisper.config.d_model, meta)

    def freeze(self) -> None:
        """Freeze the lower layers and the embeddings, which are most of a small Whisper and seldom seen in a corpus."""
        encoder, decoder, count = self.whisper.model.encoder, self.whisper.model.decoder, self.meta.frozen_layers
        if count > len(encoder.layers):
            raise MelismaError(f"The encoder has {len(encoder.layers)} layers. Lower recognizer.frozen_layers.")
        lower = [encoder.conv1, encoder.conv2, *list(encoder.layers)[:count]] if count else []
        unused = [decoder] if self.meta.ctc_weight == 1 else []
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

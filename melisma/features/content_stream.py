"""Whisper's content for a stream: only the newest frames are encoded, and they attend to cached keys and values."""

import math

import numpy as np
import torch

from melisma.dsp.blocks import History
from melisma.dsp.resampler import Resampler
from melisma.features.content import ContentEncoder
from melisma.features.encoders import WhisperSpeechEncoder
from melisma.io.devices import upload
from melisma.modules.packed import packed
from melisma.modules.whisper import HOP, SAMPLE_RATE, KeyValueCache, convolved

# In the encoder's frames, of 20 ms.
PAST_FRAMES = 100
PROVISIONAL_FRAMES = 3  # the newest are encoded again once more of what follows them is known
CONVOLUTION_FRAMES = 2  # the reach of the log-mel and the convolutions
# Positions go round, within those that a voice has met in training. A few frames are then encoded again as neighbours.
FIRST_POSITION, LAST_POSITION, OVERLAP_FRAMES = 20, 600, 4
LOUDEST_DECADES = 1.5  # about the loudest band of levelled singing, below which Whisper's log-mel has its floor


class ContentStream:
    def __init__(self, encoder: ContentEncoder, frames: int) -> None:
        """`frames` is the most mel frames that are added or read at a time."""
        assert isinstance(encoder.network, WhisperSpeechEncoder)
        self.network, self.mel, self.device = packed(encoder.network), encoder.mel, encoder.device
        self.per_mel_frame = SAMPLE_RATE / HOP / self.mel.frame_rate
        kept = math.ceil(frames * self.per_mel_frame) + PROVISIONAL_FRAMES + OVERLAP_FRAMES + CONVOLUTION_FRAMES + 2
        self.resampler, self.speech = Resampler(self.mel.sample_rate, SAMPLE_RATE), History(kept * HOP)
        self.states = History(kept, np.zeros(encoder.width))
        self.caches = [KeyValueCache(PAST_FRAMES) for _ in self.network.encoder.layers]
        self.position = FIRST_POSITION  # of the frame after the newest

    def add(self, audio: np.ndarray, gain: float) -> None:
        """`audio` is at the mel's rate, and `gain` levels it."""
        self.speech.add(self.resampler(audio))
        total, spare = divmod(self.speech.count, HOP)
        if not (new := total - self.states.count):
            return
        again, encoder = PROVISIONAL_FRAMES, self.network.encoder
        if self.position + new > min(LAST_POSITION, len(encoder.embed_positions.weight)):
            again, self.position = again + OVERLAP_FRAMES, FIRST_POSITION
        self.position += new
        speech = self.speech[-(CONVOLUTION_FRAMES + again + new) * HOP - spare :] * np.float32(gain)
        decades = self.network.log_mel.decades(upload(torch.from_numpy(speech), self.device))
        mel = self.network.log_mel.scaled(decades, decades.new_tensor(LOUDEST_DECADES))
        hidden = convolved(encoder, mel[None])[:, CONVOLUTION_FRAMES:][:, : again + new]
        hidden = hidden + encoder.embed_positions.weight[self.position - again - new : self.position]
        for layer, cache in zip(encoder.layers, self.caches, strict=True):
            cache.rewind(again)
            hidden = layer(hidden, None, cache)
        self.states.add(self.network.finished(hidden)[0].cpu().numpy(), replacing=again)

    def on_frames(self, start: int, stop: int) -> np.ndarray:
        """[stop - start, width] for these mel frames of the stream, which are among the newest."""
        states = self.states.values
        position = (np.arange(start, stop) + 0.5) * self.per_mel_frame - (self.states.count - len(states))
        before = position.astype(int).clip(max=len(states) - 2)
        share = (position - before).clip(max=1).astype(np.float32)[:, None]
        return states[before] + share * (states[before + 1] - states[before])

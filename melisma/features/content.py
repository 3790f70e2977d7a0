"""What is being sung, as the hidden states of speech encoders on the mel's frames."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import soxr
import torch
from torch import Tensor

from melisma.config import ContentConfig, MelConfig
from melisma.dsp.blocks import overlapped
from melisma.features.encoders import WhisperSpeechEncoder, load_encoder
from melisma.io.devices import upload
from melisma.io.hub import Located, locate_model
from melisma.io.tensors import copy_once, fingerprint, read_weights, save_tensors
from melisma.modules.quantised import quantised
from melisma.modules.whisper import HOP, SAMPLE_RATE

WINDOW_FRAMES = 1300  # with its context, under Whisper's 30 s
CONTEXT_FRAMES = 100
FADE_FRAMES = 10
QUANTISED_LAYERS = 2


class ContentEncoder:
    """One encoder. A voice that holds its own copy passes that `folder`."""

    def __init__(self, config: ContentConfig, mel: MelConfig, device: torch.device, folder: Path | None = None) -> None:
        found = Located(folder, None) if folder else locate_model(config.model, config.revision)
        self.config, self.folder = replace(config, revision=found.revision), found.folder
        self.mel, self.device = mel, device
        self.network = load_encoder(config, found.folder).to(device)

    @property
    def width(self) -> int:
        return self.network.width

    def __call__(self, audio: np.ndarray, speed: float = 1.0) -> Tensor:
        """Audio at the mel's sample rate to [T, width]. It is encoded as if played at `speed`, on its own frames."""
        speech = soxr.resample(audio, self.mel.sample_rate * speed, SAMPLE_RATE)
        frames = len(audio) // self.mel.hop
        states = self._encode(upload(torch.from_numpy(speech), self.device))
        if self.config.alignment == "box" and speed == 1:
            return align_box(states, frames, self.mel)
        seconds = (torch.arange(frames, device=self.device) + 0.5) / (self.mel.frame_rate * speed)
        position = ((seconds - self.network.first_centre) * SAMPLE_RATE / HOP).clamp(0, len(states) - 1)
        return torch.lerp(states[position.floor().long()], states[position.ceil().long()], position.frac()[:, None])

    def quantised(self) -> "ContentEncoder":
        """A copy in 8-bit integers, if it is a shallow Whisper. What rounding does to others has not been measured."""
        network = self.network
        if (
            not isinstance(network, WhisperSpeechEncoder)
            or network.is_last
            or len(network.encoder.layers) > QUANTISED_LAYERS
        ):
            return self
        quicker = copy.copy(self)
        quicker.network = quantised(network)
        return quicker

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the weights do."""
        return self.config.revision or fingerprint(self.network)

    def store_in(self, voice: Path, index: int) -> ContentConfig:
        """The settings by which a voice names this encoder. One that is not on the hub is copied into the voice."""
        if self.config.revision:
            return self.config
        copy_once(voice / encoder_place(index), self.fingerprint, self._write_copy)
        return replace(self.config, model=encoder_place(index))

    def _write_copy(self, place: Path) -> None:
        save_tensors(place / "model.safetensors", read_weights(self.folder, lambda key: "decoder." not in key))
        for name in ("config.json", "preprocessor_config.json"):
            if (self.folder / name).is_file():
                (place / name).write_bytes((self.folder / name).read_bytes())

    @torch.no_grad()
    def _encode(self, speech: Tensor) -> Tensor:
        total = -(-len(speech) // HOP)
        if total <= WINDOW_FRAMES + 2 * CONTEXT_FRAMES:
            return self.network(speech).float()

        def window(start: int, stop: int) -> np.ndarray:
            return self.network(speech[start * HOP : stop * HOP]).float().cpu().numpy()

        windows = overlapped(window, total, WINDOW_FRAMES, CONTEXT_FRAMES, FADE_FRAMES)
        return torch.from_numpy(np.concatenate(list(windows))).to(self.device)


def align_box(states: Tensor, frames: int, mel: MelConfig) -> Tensor:
    """Amphion's alignment: each mel frame is the mean of the encoder frames that it overlaps, by time."""
    source_hop = mel.sample_rate * HOP // SAMPLE_RATE
    common = math.gcd(source_hop, mel.hop)
    up, down = source_hop // common, mel.hop // common
    usable = min(frames * down // up + 1, len(states))
    covered = max(min(usable * up // down, frames), 1)
    rows = (torch.arange(covered * down, device=states.device) // up).clamp(max=usable - 1).view(covered, down)
    aligned = torch.nn.functional.embedding_bag(rows, states, mode="mean")
    return torch.cat([aligned, aligned[-1:].expand(frames - covered, -1)])


def encoder_place(index: int) -> str:
    """Where a voice keeps its copy of an encoder that is not on the hub."""
    return f"encoders/{index}"

"""Pretrained speech encoders, built with only the weights that are used."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from torch import Tensor, nn

from melisma.config import ContentConfig
from melisma.config.registry import Registry
from melisma.errors import MelismaError, first_line
from melisma.io.console import log
from melisma.io.tensors import read_weights
from melisma.io.text import read_json
from melisma.models.recognizer.head import PREFIX, CTCHead, RecognizerMeta
from melisma.modules.whisper import HOP, MAX_SAMPLES, SAMPLE_RATE, LogMel, WhisperEncoder, WhisperSizes, encode

MAX_LAYERS = 64


class SpeechEncoder(nn.Module):
    """[samples] at 16 kHz, at most 30 s, to [frames, width]."""

    width: int
    first_centre: float  # seconds from the first sample to the middle of the first frame


# Each is made from a model's `config.json`, the user's settings for it, and its folder.
ENCODERS: Registry[Callable[[dict[str, Any], ContentConfig, Path], SpeechEncoder]] = Registry("model_type")


@ENCODERS.register("whisper")
class WhisperSpeechEncoder(SpeechEncoder):
    """A stock Whisper, or a recogniser that Melisma trained."""

    first_centre = 0.0

    def __init__(self, settings: dict[str, Any], config: ContentConfig, folder: Path) -> None:
        super().__init__()
        whisper, meta = WhisperSizes.of(settings), RecognizerMeta.found_in(settings)
        self.pad, self.width, self.head = config.pad_to_30s, whisper.d_model, None
        self.is_last = config.posteriors or config.layer in {None, whisper.encoder_layers}
        depth = _depth(replace(config, layer=None) if self.is_last else config, whisper.encoder_layers)
        whisper = replace(whisper, encoder_layers=depth)
        encoder: Any = _filled(lambda: WhisperEncoder(whisper), folder, ("model.encoder.", "encoder."))
        self.encoder, self.log_mel = encoder, LogMel(whisper.num_mel_bins)
        if meta and config.posteriors:
            self.head = _filled(lambda: CTCHead(whisper.d_model, meta), folder, (PREFIX,))
            self.width = len(meta.alphabet) + 1
        elif meta and whisper.encoder_layers <= meta.frozen_layers:
            log.warning(f"Layer {whisper.encoder_layers} of {config.model} was frozen, so it is the stock Whisper's.")

    def forward(self, audio: Tensor) -> Tensor:
        mel = self.log_mel(F.pad(audio, (0, MAX_SAMPLES - len(audio))) if self.pad else audio)
        return self.finished(encode(self.encoder, mel[None]))[0, : -(-len(audio) // HOP) + 1]

    def finished(self, hidden: Tensor) -> Tensor:
        """The last layer's output as content."""
        hidden = self.encoder.layer_norm(hidden) if self.is_last else F.layer_norm(hidden, hidden.shape[-1:])
        return self.head(hidden).exp() if self.head else hidden


@ENCODERS.register("hubert", "wav2vec2", "wavlm")  # ContentVec is a HuBERT
class WaveformSpeechEncoder(SpeechEncoder):
    """HuBERT, ContentVec, wav2vec2 and WavLM."""

    RECEPTIVE_FIELD = 400
    first_centre = RECEPTIVE_FIELD / 2 / SAMPLE_RATE

    def __init__(self, settings: dict[str, Any], config: ContentConfig, folder: Path) -> None:
        from transformers import AutoConfig, AutoModel

        super().__init__()
        family = settings.pop("model_type")
        model = AutoConfig.for_model(family, **{**settings, "mask_time_prob": 0.0, "mask_feature_prob": 0.0})
        if model.inputs_to_logits_ratio != HOP:
            raise MelismaError(f"{config.model} does not give 50 frames a second. Name another content encoder.")
        is_last = config.layer in {None, model.num_hidden_layers}
        model.num_hidden_layers = _depth(config, model.num_hidden_layers)
        self.encoder = _filled(lambda: AutoModel.from_config(model), folder, (f"{family}.", ""))
        if model.do_stable_layer_norm and not is_last:  # that norm belongs to the last layer
            self.encoder.set_submodule("encoder.layer_norm", nn.LayerNorm(model.hidden_size, elementwise_affine=False))
        self.width = model.classifier_proj_size if config.projection else model.hidden_size
        self.projection: nn.Module = nn.Identity()
        if config.projection:
            self.projection = _filled(lambda: nn.Linear(model.hidden_size, self.width), folder, ("final_proj.",))
        preprocessor = folder / "preprocessor_config.json"
        self.normalise = preprocessor.is_file() and bool(read_json(preprocessor).get("do_normalize"))

    def forward(self, audio: Tensor) -> Tensor:
        audio = F.pad(audio, (0, max(self.RECEPTIVE_FIELD - len(audio), 0)))
        if self.normalise:
            audio = F.layer_norm(audio, audio.shape, eps=1e-7)
        return self.projection(self.encoder(audio[None]).last_hidden_state[0])


def load_encoder(config: ContentConfig, folder: Path) -> SpeechEncoder:
    try:
        # Other keys than sizes can make transformers fetch code or kernels, and a voice may come from a stranger.
        settings = {
            key: value
            for key, value in read_json(folder / "config.json").items()
            if not key.startswith(("_", "auto_", "transformers_"))
            and "implementation" not in key
            and "dtype" not in key
        }
        if (family := settings.get("model_type", "nameless")) not in ENCODERS:
            raise MelismaError(f"{config.model} is a {family} model. Name one of {', '.join(ENCODERS.names())}.")
        if config.posteriors and not RecognizerMeta.found_in(settings):
            raise MelismaError(
                f"{config.model} has no CTC head of Melisma's, so no posteriors. Train a recogniser first."
            )
        encoder = ENCODERS[family](settings, config, folder)
    except (OSError, ValueError, TypeError, AttributeError, RuntimeError, SafetensorError) as error:
        raise MelismaError(f"Cannot load the encoder {config.model} ({first_line(error)}). Fetch it again.") from None
    return encoder.eval().requires_grad_(False)


def _depth(config: ContentConfig, layers: int) -> int:
    if not (config.layer or layers) <= layers <= MAX_LAYERS:
        raise MelismaError(f"{config.model} has {layers} layers. Choose a layer from 1 to {min(layers, MAX_LAYERS)}.")
    return config.layer or layers


def _filled(make: Callable[[], nn.Module], folder: Path, prefixes: tuple[str, ...]) -> nn.Module:
    """Build a module without allocating it, and give it the stored weights whose names follow one of `prefixes`."""
    with torch.device("meta"):
        module = make()
    wanted = set(module.state_dict())

    def own_name(stored: str) -> str | None:
        for old, new in (("weight_g", "original0"), ("weight_v", "original1")):
            stored = stored.replace(f".{old}", f".parametrizations.weight.{new}")
        names = (stored.removeprefix(prefix) for prefix in prefixes if stored.startswith(prefix))
        return next((name for name in names if name in wanted), None)

    weights = {str(own_name(name)): value.float() for name, value in read_weights(folder, own_name).items()}
    if missing := sorted(wanted - set(weights)):
        raise ValueError(f"its weights lack {prefixes[0]}{missing[0]}")
    module.load_state_dict(weights, assign=True)
    return module

"""Giving a memory to a voice that has none, as those of earlier releases do, when it is trained on."""

from dataclasses import asdict, replace

import torch

from melisma.config import Config, as_tree
from melisma.config.trees import Tree, flatten
from melisma.formats.voice import BASE_FOLDER, VoiceConfig, read_voice_config
from melisma.io.tensors import WEIGHTS, load_tensors
from melisma.models.svc.model import SVCModel

DISGUISE = {"content_warp": 2.5, "content_disguise": True, "spoilt_share": 0.5}  # see docs/base.md
SAMPLING = {"guidance": 0.5, "contrast": 0.3, "temperature": 0.0}
READERS, DRYER = ("encoder.recall.", "diffusion.denoiser.recall."), ("dryer.",)  # the added weights, by prefix
ADDED_KEYS = tuple(key for key, _ in flatten(as_tree(Config())) if key.startswith(("model.memory.", "model.dryer.")))


def lacks_memory(voice: VoiceConfig) -> bool:
    return voice.model.encoder == "prior" and not voice.model.memory.slots


def upgraded_settings(voice: VoiceConfig) -> Tree:
    """A voice's own few minutes could not teach a dryer, so it gets one only if the base's fits its features."""
    base = read_voice_config(BASE_FOLDER)
    dryer = base.model.dryer if _hears_alike(voice, base) else voice.model.dryer
    return {
        "model": {"memory": asdict(base.model.memory), "dryer": asdict(dryer)},
        "data": DISGUISE,
        "sampling": SAMPLING,
    }


@torch.no_grad()
def graft(model: SVCModel, voice: VoiceConfig, prefixes: tuple[str, ...]) -> bool:
    """Start these parts as the base model's, if they fit. Returns whether they did."""
    ours = {name: value for name, value in model.state_dict().items() if name.startswith(prefixes)}
    if not (ours and _hears_alike(voice, read_voice_config(BASE_FOLDER))):
        return False
    weights = load_tensors(BASE_FOLDER / WEIGHTS)
    theirs = {name: value for name, value in weights.items() if name.startswith(prefixes)}
    if fits := _shapes(theirs) == _shapes(ours):
        for name, value in theirs.items():
            ours[name].copy_(value)  # the average singer's row goes to every singer
    return fits


def _shapes(weights: dict[str, torch.Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape[name.endswith(".rows") :] for name, value in weights.items()}


def _hears_alike(voice: VoiceConfig, base: VoiceConfig) -> bool:
    return replace(voice.features, pitch=base.features.pitch) == base.features

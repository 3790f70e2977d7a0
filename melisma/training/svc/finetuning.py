"""Starting from existing weights."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from melisma.config import FeatureConfig, ModelConfig
from melisma.formats.voice import BASE_FOLDER, read_voice_config
from melisma.io.tensors import WEIGHTS, load_tensors
from melisma.models.svc.model import SVCModel
from melisma.models.svc.upgrading import MEMORIES, READERS
from melisma.modules.singers import SingerRecord, SingerTable

# Of `ModelConfig`. A run that changes any of them starts its denoiser anew, and keeps the encoder.
DIFFUSION_SETTINGS = ("objective", "denoiser", "gated", "dilated", "schedule")
APART = ("diction", "manner")  # parts whose sizes may change, and leave the other weights as they are
DICTION, DRYER, MANNER = ("diction.",), ("dryer.",), ("manner.",)


def lacks_memory(model: ModelConfig) -> bool:
    """As the voices of earlier releases do."""
    return model.encoder == "prior" and model.memory.slots == 1


def hears_as_the_base(features: FeatureConfig) -> bool:
    """Whichever commit of the content encoder it names."""

    def heard(each: FeatureConfig) -> object:
        return each.mel, each.level, [replace(content, revision=None) for content in each.content]

    return heard(features) == heard(read_voice_config(BASE_FOLDER).features)


@torch.no_grad()
def inherit_voice(model: SVCModel, voice: SVCModel) -> None:
    """Copy `voice` into `model`. A new singer starts as the old ones' mean, but with statistics of their own."""
    weights, learnt, skipped = model.state_dict(), dict(model.named_parameters()), _not_inherited(model, voice)
    for name, old in voice.state_dict().items():
        if name.startswith(skipped):
            continue
        if weights[name].shape == old.shape:
            weights[name].copy_(old)
            continue
        weights[name][: len(old)] = old
        if name in learnt:
            weights[name][len(old) :] = old.mean(0)


@torch.no_grad()
def inherit_base(model: SVCModel, base: SVCModel, records: Iterable[SingerRecord]) -> None:
    """Copy a base model into `model`, whose singers start as the `records` that it made of them."""
    assert model.encoder.head is not None
    skipped = _not_inherited(model, base)
    own = {name: value for name, value in model.named_parameters() if not name.startswith(skipped)}
    for name in own.keys() & dict(base.named_parameters()).keys():
        own[name].copy_(base.get_parameter(name))
    tables = {f"{name}.rows": layer for name, layer in base.named_modules() if isinstance(layer, SingerTable)}
    for row, record in enumerate(records):
        model.encoder.head.mean[row] = record.mean_spectrum[0]
        for name in tables.keys() & own.keys():
            own[name][row] = tables[name].read(record)[0]


@torch.no_grad()
def graft(model: SVCModel, prefixes: tuple[str, ...], file: Path | None = None) -> bool:
    """Start these parts as the shipped base model's, or one as its own `file`. Returns whether their sizes fit."""
    stored = load_tensors(file or BASE_FOLDER / WEIGHTS)
    stored = {prefixes[0] + name: value for name, value in stored.items()} if file else stored
    ours = {name: value for name, value in model.state_dict().items() if name.startswith(prefixes)}
    theirs = {name: value for name, value in stored.items() if name.startswith(prefixes)}
    if fits := _shapes(theirs) == _shapes(ours):
        for name, value in theirs.items():
            ours[name].copy_(value)  # the average singer's row goes to every singer
    return fits


def _not_inherited(model: SVCModel, start: SVCModel) -> tuple[str, ...]:
    """The prefixes of those weights."""
    is_changed = any(getattr(model.config, key) != getattr(start.config, key) for key in DIFFUSION_SETTINGS)
    apart = tuple(f"{part}." for part in APART if getattr(model.config, part) != getattr(start.config, part))
    return ("diffusion.",) * is_changed + apart + (*READERS, MEMORIES) * lacks_memory(start.config)


def _shapes(weights: dict[str, Tensor]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape[name.endswith(".rows") :] for name, value in weights.items()}

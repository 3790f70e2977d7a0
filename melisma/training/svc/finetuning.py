"""Starting from existing weights."""

from collections.abc import Iterable

import torch
from torch import nn

from melisma.models.svc.model import SVCModel
from melisma.modules.singers import SingerRecord, SingerTable


def inherit_weights(model: nn.Module, base: nn.Module) -> None:
    """Copy `base` into `model`. A new singer starts as the old ones' mean, but with statistics of their own."""
    weights, learnt = model.state_dict(), dict(model.named_parameters())
    for name, old in base.state_dict().items():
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
    own = dict(model.named_parameters())
    for name in own.keys() & dict(base.named_parameters()).keys():
        own[name].copy_(base.get_parameter(name))
    tables = {name: layer for name, layer in base.named_modules() if isinstance(layer, SingerTable)}
    for row, record in enumerate(records):
        model.encoder.head.mean[row] = record.mean_spectrum[0]
        for name, table in tables.items():
            own[f"{name}.rows"][row] = table.read(record)[0]

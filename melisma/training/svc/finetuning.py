"""Starting from existing weights."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
from torch import nn

from melisma.data.singers import Singer
from melisma.models.svc.model import SVCModel
from melisma.modules.singers import SingerRecord, SingerTable


def joined_singers(old: Sequence[Singer], recorded: Sequence[Singer], is_counted: bool = False) -> list[Singer]:
    """The old singers in their rows, then the new. One with new recordings has the range of both sets of recordings.

    The minutes add up, unless the old figure `is_counted` with these recordings already.
    """
    singers = {singer.name: singer for singer in old}
    for singer in recorded:
        known = singers.get(singer.name)
        singers[singer.name] = singer
        if known and known != singer:  # the very same figures are those of the same recordings
            singers[singer.name] = replace(
                singer,
                low_hz=min(known.low_hz, singer.low_hz),
                high_hz=max(known.high_hz, singer.high_hz),
                bandwidth_hz=max(known.bandwidth_hz, singer.bandwidth_hz),
                minutes=max(known.minutes, singer.minutes) if is_counted else known.minutes + singer.minutes,
            )
    return list(singers.values())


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

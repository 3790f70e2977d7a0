"""Calling a network with a training `Batch`, whose singer is a vector of shares and not a record."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from melisma.compat.aliases import with_old_keywords
from melisma.config import SamplingConfig


def upgrade(module: ModuleType) -> None:
    """Called as each module loads, so nothing here may import the networks before it is run."""
    match module.__name__:
        case "melisma.modules.inputs":
            module.Condition.batch = property(_batch_of)
            _let_tables_take_shares()
        case "melisma.models.svc.model":
            _keep_shares(module.SVCModel)
            module.SVCModel.generate = _generate
        case "melisma.inference.voice":
            _keep_a_voices_shares(module.Voice)
        case _:
            _accept_batches(module)


def _accept_batches(module: ModuleType) -> None:
    for cls in (each for each in vars(module).values() if getattr(each, "__module__", "") == module.__name__):
        for name, method in list(vars(cls).items()) if isinstance(cls, type) else ():
            if inspect.isfunction(method) and {"inputs", "condition"} & set(inspect.signature(method).parameters):
                setattr(cls, name, with_old_keywords(_accepting_batches(method), {"batch": "inputs"}))


def _accepting_batches(method: Callable[..., Any]) -> Callable[..., Any]:
    from melisma.modules.inputs import Condition, ModelInputs

    @functools.wraps(method)
    def call(self: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        given = [each.inputs if isinstance(each, Condition) else each for each in (*arguments, *keywords.values())]
        batch: Any = next((each for each in given if hasattr(each, "seeds")), None)
        if batch is None:
            return method(self, *arguments, **keywords)
        inputs = ModelInputs(batch.features, batch.mask, batch.bands, _record(self, batch.singer))

        def current(value: Any) -> Any:
            return (
                replace(value, inputs=inputs) if isinstance(value, Condition) else inputs if value is batch else value
            )

        result = method(self, *map(current, arguments), **{key: current(value) for key, value in keywords.items()})
        if isinstance(result, ModelInputs):
            return replace(batch, features=result.features)
        return replace(result, inputs=batch) if isinstance(result, Condition) else result

    return call


def _record(layer: nn.Module, shares: Tensor) -> Any:
    """As much of the singer as the tables within `layer` hold. Those of embeddings go by the shares themselves."""
    from melisma.models.svc.centring import Centring
    from melisma.models.svc.scaling import MinMaxScaling
    from melisma.modules.condition import PriorHead
    from melisma.modules.singers import SingerRecord, blend_rows

    record = SingerRecord(*[shares[:, :0]] * 4)
    for part in layer.modules():
        if isinstance(part, PriorHead):
            record = replace(record, mean_spectrum=blend_rows(shares, part.mean))
        elif isinstance(part, Centring):
            record = replace(record, mean_content=shares @ part.mean)
        elif isinstance(part, MinMaxScaling):
            record = replace(record, mel_range=torch.stack([blend_rows(shares, e) for e in (part.low, part.high)], 1))
    return _with_shares(record, shares)


def _with_shares(record: Any, shares: Tensor) -> Any:
    vars(record)["shares"] = shares
    return record


def _keep_shares(model: Any) -> None:
    """A program's own layers may have tables of their own, which need the shares that a record was made from."""
    singer = model.singer
    model.singer = functools.wraps(singer)(lambda self, shares: _with_shares(singer(self, shares), shares))


def _keep_a_voices_shares(voice: Any) -> None:
    request = voice.request

    @functools.wraps(request)
    def with_shares(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if (made := request(self, *arguments, **keywords)).shares is not None:
            _with_shares(made.record, made.shares[None].to(self.device))
        return made

    voice.request = with_shares


def _let_tables_take_shares() -> None:
    from melisma.modules.singers import SingerTable

    table: Any = SingerTable
    forward, read = table.forward, table.read
    table.forward = lambda self, shares: forward(self, getattr(shares, "shares", shares))
    table.read = lambda self, singer: self(singer.shares) if hasattr(singer, "shares") else read(self, singer)


def _batch_of(condition: Any) -> Any:
    from melisma.training.svc.batches import Batch

    if isinstance(inputs := condition.inputs, Batch):
        return inputs
    return Batch(inputs.features, inputs.mask, inputs.bands, getattr(inputs.singer, "shares", inputs.singer), (), ())


def _generate(self: Any, batch: Any, sampling: SamplingConfig, first_frame: int = 0) -> Tensor:
    from melisma.inference.generation import generate_mel
    from melisma.models.svc.generator import MelGenerator

    return generate_mel(MelGenerator(self, sampling), batch.inputs(self), batch.seeds, first_frame)

"""One module with its optimiser: accumulation, precision, clipping, and agreeing to skip a bad step."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Protocol, TypeVar, cast

import torch
from torch import Tensor, nn

from melisma.config import OptimizerConfig
from melisma.errors import MelismaError, first_line
from melisma.io.tensors import with_prefix
from melisma.io.workers import Workers
from melisma.modules.losses import Losses
from melisma.training.distributed import RESUME_ADVICE, ProcessGroup

OUT_OF_MEMORY = "out of memory"
SCALE_BACK_OFF = "the fp16 loss scale backed off"  # ordinary, and never a reason to stop
AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Weighted(Protocol):
    """What the loop needs of a batch."""

    @property
    def weight(self) -> float:
        """How much its losses are sums over: real frames, say, or utterances."""

    @property
    def names(self) -> Sequence[str]:
        """The files that it came from."""

    def tensors(self) -> dict[str, Tensor]:
        """What to save if it turns out bad."""


B = TypeVar("B", bound=Weighted)


@dataclass(frozen=True)
class Step(Generic[B]):
    batches: Sequence[B]  # this process's micro-batches
    weight: float  # of the whole step, over all processes


@dataclass(frozen=True)
class Update:
    """What came of a step. It is the same on every process."""

    losses: dict[str, float] = field(default_factory=dict)  # means over the whole step
    gradient_norms: dict[str, float] = field(default_factory=dict)  # by module, before clipping
    skipped: str | None = None  # why

    def __or__(self, other: "Update") -> "Update":
        reasons = sorted(filter(None, [self.skipped, other.skipped]), key=lambda reason: reason == SCALE_BACK_OFF)
        norms = self.gradient_norms | other.gradient_norms
        return Update(self.losses | other.losses, norms, reasons[0] if reasons else None)


def is_out_of_memory(error: BaseException) -> bool:
    worded = isinstance(error, RuntimeError) and any(s in str(error) for s in (OUT_OF_MEMORY, "can't allocate memory"))
    return worded or isinstance(error, torch.OutOfMemoryError | MemoryError)


class OptimizerWrapper:
    """AdamW and DDP around a module whose own `forward` returns the losses: DDP synchronises nothing else.

    If the module has `lr_multipliers`, the parameters whose names start with a key of it learn at that share of the
    rate. Any layer may list, in `no_weight_decay`, its parameters that are not to decay.

    If it `takes_halves`, it draws nothing from torch's generator, and its batches have `halves()`. On a CPU those are
    then run side by side, which is quicker than sharing out each small operation. A compiled one is not `threaded`.
    """

    def __init__(
        self, name: str, module: nn.Module, config: OptimizerConfig, group: ProcessGroup, threaded: bool = True
    ) -> None:
        self.name, self.config, self.group = name, config, group
        self.parameters = {key: value for key, value in module.named_parameters() if value.requires_grad}
        undecayed = {
            each.get_parameter(key) for each in module.modules() for key in getattr(each, "no_weight_decay", ())
        }
        shares = getattr(module, "lr_multipliers", {})
        alike: dict[tuple[float, float], list[Tensor]] = {}
        for key, value in self.parameters.items():
            decay = config.weight_decay * (value.ndim > 1 and value not in undecayed)
            share = next((share for prefix, share in shares.items() if key.startswith(prefix)), 1.0)
            alike.setdefault((decay, share), []).append(value)
        groups = [{"params": each, "weight_decay": decay, "share": share} for (decay, share), each in alike.items()]
        self.optimizer = torch.optim.AdamW(groups, config.learning_rate, (config.beta1, config.beta2), fused=True)
        self.scaler = torch.amp.GradScaler(group.device.type, enabled=group.precision == "fp16")
        self.module = group.distribute(module)
        is_plain = threaded and group.size == 1 and group.device.type == "cpu" and not self.scaler.is_enabled()
        can_halve = is_plain and getattr(module, "takes_halves", False) and torch.get_num_threads() % 2 == 0
        self.workers = Workers(2) if can_halve else None

    def set_rate(self, step: int, progress: float) -> float:
        """The warm-up goes by steps alone, so it is the same whatever the limits. `progress` runs from 0 to 1."""
        config = self.config
        share = config.min_lr_ratio + (1 - config.min_lr_ratio) * (1 + math.cos(math.pi * min(progress, 1))) / 2
        rate = config.learning_rate * ((step + 1) / config.warmup_steps if step < config.warmup_steps else share)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["share"]
        return rate

    def update(
        self, step: Step[B], forward: Callable[[Any, B], Losses] = lambda module, batch: module(batch)
    ) -> Update:
        """One optimiser step, taken by every process or by none. It waits for the device once."""
        self.optimizer.zero_grad()
        if self.workers and len(step.batches) == 1:
            return self._update_in_halves(step, forward, self.workers)
        sums: dict[str, Tensor] = {}
        objective = None
        with self.group.fast_matmuls():
            try:
                for batch in step.batches[:-1]:
                    with self.group.accelerator.no_sync(self.module) if self.group.size > 1 else nullcontext():
                        self._objective(forward, batch, step.weight, sums).backward()
                objective = self._objective(forward, step.batches[-1], step.weight, sums)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            # The last backward pass is a collective, so this is the last moment to agree on leaving it out.
            if self.group.sum([objective is None])[0] or objective is None:
                return self._abandon(OUT_OF_MEMORY)
            if not self._backward(objective):
                return Update(skipped=OUT_OF_MEMORY)
        return self._apply(sums, step.weight)

    def _update_in_halves(self, step: Step[B], forward: Callable[[Any, B], Losses], workers: Workers) -> Update:
        """Two gradients add up to the same bits whichever comes first, so the step is repeatable. Three would not."""

        def sums_of(half: B) -> dict[str, Tensor]:
            sums: dict[str, Tensor] = {}
            self._objective(forward, half, step.weight, sums).backward()
            return sums

        wait(running := [workers.start(partial(sums_of, half)) for half in cast(Any, step.batches[0]).halves()])
        if any((error := each.exception()) and is_out_of_memory(error) for each in running):
            return Update(skipped=OUT_OF_MEMORY)
        first, *others = (each.result() for each in running)
        return self._apply({name: sum((each[name] for each in others), first[name]) for name in first}, step.weight)

    def _objective(
        self, forward: Callable[[Any, B], Losses], batch: B, weight: float, sums: dict[str, Tensor]
    ) -> Tensor:
        dtype = AUTOCAST.get(self.group.precision)
        with torch.autocast(self.group.device.type, dtype) if dtype else nullcontext():
            losses = forward(self.module, batch)
        for name, loss in losses.items():
            sums[name] = sums.get(name, 0) + loss.total.detach().float()
        total = torch.stack([loss.factor * loss.total.float() for loss in losses.values()]).sum()
        return self.scaler.scale(total * (self.group.size / weight))  # DDP divides by the number of processes

    def _abandon(self, reason: str) -> Update:
        """DDP is still waiting for the backward pass that was left out, and would take the next one for it."""
        if self.group.size > 1:
            self.module.reducer._reset_state()
        return Update(skipped=reason)

    def _backward(self, objective: Tensor) -> bool:
        try:
            objective.backward()
        except (RuntimeError, MemoryError) as error:
            if self.group.size > 1:
                problem = f"A synchronised backward pass failed ({first_line(error)}), so every process stops."
                raise MelismaError(f"{problem}\n{RESUME_ADVICE}") from error
            if not is_out_of_memory(error):
                raise
            return False
        return True

    def _apply(self, sums: dict[str, Tensor], weight: float) -> Update:
        summed = self.group.sum_on_device(torch.stack(list(sums.values())))
        self.scaler.unscale_(self.optimizer)
        size = nn.utils.clip_grad_norm_(self.parameters.values(), self.config.clip_norm or math.inf)
        *totals, norm = torch.cat([summed, size.to(summed)[None]]).tolist()
        if not all(map(math.isfinite, totals)):
            self.scaler.update(self.scaler.get_scale())
            return Update(skipped="the loss was not finite")
        if not math.isfinite(norm):
            scale = self.scaler.get_scale()  # 1 without fp16
            self.scaler.update(max(scale / 2, 1.0))
            return Update(skipped=SCALE_BACK_OFF if scale > 1 else "the gradient was not finite")
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return Update({name: total / weight for name, total in zip(sums, totals, strict=True)}, {self.name: norm})

    def state(self) -> dict[str, Tensor]:
        """The optimiser's moments by parameter name, and the loss scale."""
        states = {key: self.optimizer.state.get(parameter, {}) for key, parameter in self.parameters.items()}
        tensors = {f"{key}/{slot}": value for key, state in states.items() for slot, value in state.items()}
        if scaler := self.scaler.state_dict():
            tensors["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]], dtype=torch.float64)
        return tensors

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        """A parameter whose moments are not there, or have another shape, starts without."""
        for name, parameter in self.parameters.items():
            if (state := with_prefix(tensors, f"{name}/")) and state["exp_avg"].shape == parameter.shape:
                self.optimizer.state[parameter] = {k: v.to(self.group.device, copy=True) for k, v in state.items()}
        if "scaler" in tensors and self.scaler.is_enabled():
            stored = {"scale": float(tensors["scaler"][0]), "_growth_tracker": int(tensors["scaler"][1])}
            self.scaler.load_state_dict(self.scaler.state_dict() | stored)

"""Everything that a run learns: the weights, their moving average and the optimisers' state."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from melisma.config import OptimizerConfig, TrainConfig
from melisma.io.tensors import AVERAGE, with_prefix
from melisma.modules.blocks import BlockList
from melisma.training.distributed import ProcessGroup
from melisma.training.optim import OptimizerWrapper

EMA_WARMUP_STEPS = 10


class Weights:
    def __init__(
        self, parts: dict[str, tuple[nn.Module, OptimizerConfig]], config: TrainConfig, group: ProcessGroup
    ) -> None:
        self.decay = config.ema_decay
        self.live = nn.ModuleDict({name: module for name, (module, _) in parts.items()}).to(group.device).train()
        self.average = copy.deepcopy(self.live).eval().requires_grad_(False)
        self.start: nn.ModuleDict | None = None
        for module in self.live.values():
            stacks = [stack for stack in module.modules() if isinstance(stack, BlockList)]
            for stack in stacks:
                stack.recompute = config.gradient_checkpointing
            # Blocks are alike, so compiling them one by one is quick, and spares the compiler the code around them.
            for unit in ([block for stack in stacks for block in stack] or [module]) if config.compile else []:
                unit.compile()
        self.optimizers = {
            name: OptimizerWrapper(name, module, settings, group, not config.compile)
            for name, (module, settings) in parts.items()
        }
        pairs = [
            pair
            for pair in zip(self.average.parameters(), self.live.parameters(), strict=True)
            if pair[1].requires_grad
        ]
        self._pairs: tuple[list[Tensor], list[Tensor]] = (
            [average for average, _ in pairs],
            [live for _, live in pairs],
        )

    def keep_start(self) -> None:
        """Copy the weights as they are before the first step. Checkpoints then hold that copy too."""
        self.start = copy.deepcopy(self.average)

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        """The average forgets quickly at first, so that a short run's voice is not mostly its random start."""
        torch._foreach_lerp_(*self._pairs, 1 - min(self.decay, (1 + step) / (EMA_WARMUP_STEPS + step)))
        for average, live in zip(self.average.buffers(), self.live.buffers(), strict=True):
            average.copy_(live)

    def state(self) -> dict[str, Tensor]:
        sections = {"live": self.live.state_dict(), "average": self.average.state_dict()}
        sections |= {"start": self.start.state_dict()} if self.start else {}
        sections |= {f"optimizer.{name}": optimizer.state() for name, optimizer in self.optimizers.items()}
        return {f"{section}/{key}": value for section, state in sections.items() for key, value in state.items()}

    @contextmanager
    def average_from(self, tensors: dict[str, Tensor]) -> Iterator[None]:
        """For a while, `average` is that of another checkpoint."""
        own = copy.deepcopy(self.average.state_dict())
        self.average.load_state_dict(with_prefix(tensors, AVERAGE))
        try:
            yield
        finally:
            self.average.load_state_dict(own)

    def load_state(self, tensors: dict[str, Tensor]) -> None:
        self.live.load_state_dict(with_prefix(tensors, "live/"))
        self.average.load_state_dict(average := with_prefix(tensors, AVERAGE))
        if self.start:  # a run that kept none so far starts from here
            self.start.load_state_dict(with_prefix(tensors, "start/") or average)
        for name, optimizer in self.optimizers.items():
            optimizer.load_state(with_prefix(tensors, f"optimizer.{name}/"))

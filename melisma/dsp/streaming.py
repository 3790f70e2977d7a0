"""How code that was written for a whole clip runs on a stream, a few frames at a time.

Whatever looks along time asks here for its neighbours. Within `State.active` they come from the steps before, and the
state that is left for the next step is collected. Every piece of state starts as zeros.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
import torch.nn.functional as F
from torch import Tensor


class State:
    """One step's. A piece is named by its section, and by the order in which that section asks for it."""

    def __init__(self, before: Mapping[str, Tensor]) -> None:
        self.before, self.after = before, dict[str, Tensor]()
        self.lookahead = 0  # the newest frames, which come again in the next step and so leave no state
        self._section, self._count = "", 0

    @contextmanager
    def active(self, section: str, lookahead: int = 0) -> Iterator[None]:
        self._section, self._count, self.lookahead = section, 0, lookahead
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)

    def take(self, shape: Sequence[int]) -> tuple[str, Tensor]:
        """The next piece, and the name under which its successor belongs in `after`."""
        name, self._count = f"{self._section}.{self._count}", self._count + 1
        return name, self.before[name] if self.before else torch.zeros(shape)


_ACTIVE: ContextVar[State | None] = ContextVar("state", default=None)


def is_streaming() -> bool:
    return not torch.compiler.is_compiling() and _ACTIVE.get() is not None


class Carried:
    """A value that one step leaves for the next. Outside a stream it is zeros."""

    def __init__(self, *shape: int) -> None:
        self._state = _ACTIVE.get()
        self._name, self.value = self._state.take(shape) if self._state else ("", torch.zeros(shape))

    def keep(self, value: Tensor) -> None:
        if self._state:
            self._state.after[self._name] = value

    def keep_final(self, values: Tensor, dim: int = 0) -> None:
        """Keep the last of `values` along `dim` that are not lookahead, as many as this holds."""
        if self._state:
            size = self.value.shape[dim]
            self.keep(values.narrow(dim, values.shape[dim] - self._state.lookahead - size, size))


def with_past(values: Tensor, frames: int, dim: int = 0) -> Tensor:
    """`values` after the `frames` that came before them."""
    if not frames:
        return values
    if values.is_complex():
        return torch.complex(with_past(values.real, frames, dim), with_past(values.imag, frames, dim))
    past = Carried(*values.shape[:dim], frames, *values.shape[dim:][1:])
    past.keep_final(joined := torch.cat([past.value, values], dim), dim)
    return joined


def delayed(values: Tensor, frames: int, dim: int = 0) -> Tensor:
    return with_past(values, frames, dim).narrow(dim, 0, values.shape[dim])


def trailing(audio: Tensor, size: int, hop: int) -> Tensor:
    """[..., T * hop] to [..., T, size]: the samples that end with each hop."""
    return with_past(audio, size - hop, -1).unfold(-1, size, hop)


def filtered(values: Tensor, taps: Tensor, ahead: int) -> Tensor:
    """[..., T, C] through `taps` [K, C or 1], of which the last `ahead` lie in the future.

    What has not come yet counts as zeros, which is how a network has met the end of every crop in training.
    """
    frames, past = values.shape[-2], len(taps) - 1 - ahead
    rows = torch.arange(frames)[:, None] + torch.arange(len(taps))
    joined, chosen = with_past(values, past, -2), F.one_hot(rows)[..., : past + frames].to(taps).mT @ taps
    if taps.shape[1] == 1:
        return chosen[..., 0] @ joined
    return (joined * chosen[0]).sum(-2, keepdim=True) if frames == 1 else (joined.unsqueeze(-3) * chosen).sum(-2)


def recent(values: Tensor, frames: int) -> Tensor:
    """[..., T] to [..., T, frames]: each value, after those before it."""
    return with_past(values, frames - 1, -1).unfold(-1, frames, 1)


def held(values: Tensor, is_known: Tensor) -> Tensor:
    """[T] with the last known value wherever there is none."""
    last, frames = Carried(1), len(values)
    rows = (torch.arange(1, frames + 1).expand(frames, -1).tril() * is_known).amax(1)
    last.keep_final(filled := torch.cat([last.value, values])[rows])
    return filled


def glided(values: Tensor, samples: int) -> Tensor:
    """[T] to [T * samples], going evenly from the value before to each one."""
    rise = (torch.arange(samples) + 1) / samples
    return (recent(values, 2) @ torch.stack([1 - rise, rise])).flatten()


def running_mean(values: Tensor, weights: Tensor, memory: float) -> tuple[Tensor, Tensor]:
    """The mean of `values` [..., T, C] up to each frame under `weights` [..., T, 1], and the weight behind it.

    It forgets as more weight comes in, with a time constant of `memory`, so a pause leaves it as it was.
    """
    sums = Carried(*values.shape[:-2], 1, values.shape[-1] + 1)
    growth = (weights.cumsum(-2) / memory).exp()
    totals = (sums.value + (torch.cat([values * weights, weights], -1) * growth).cumsum(-2)) / growth
    sums.keep_final(totals, -2)
    return totals[..., :-1] / totals[..., -1:].clamp(min=1e-9), totals[..., -1:]

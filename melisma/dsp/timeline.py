"""Operations along time, each with two ways to run: on a whole clip, and on a few frames of a stream.

Whatever needs neighbouring frames is given a `Timeline`, and asks that. A clip has its neighbours at hand. A stream has
the past as state, which starts as zeros, and takes what has not come yet as a clip takes what lies past its end. Each
piece of state belongs to whoever named it with `at`.
"""

import copy
from collections.abc import Callable, Mapping
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from melisma.dsp.mel import MelTransform

GAUSSIAN_REACH = 3  # standard deviations
FEW_FRAMES = 4  # for which a product with a constant is quicker than a convolution


class Timeline:
    """A whole clip's. It holds nothing, so any number of threads may share it."""

    def at(self, name: str | int) -> Self:
        """The timeline of one part, or of one piece of state."""
        return self

    def finer(self, rows_per_frame: int, rows_ahead: int = 0) -> Self:
        """For values that have several rows to a frame, and may go on past the last frame."""
        return self

    def recall(self, like: Tensor, *shape: int) -> Tensor:
        """What the step before has kept."""
        return like.new_zeros(shape)

    def keep(self, value: Tensor) -> None:
        """For the next step."""

    def keep_last(self, values: Tensor, count: int, dim: int = 0) -> None:
        """The last rows that will not come again as the next step's."""

    # These look only back, so a clip and a stream run them alike.

    def with_past(self, values: Tensor, count: int, dim: int = 0) -> Tensor:
        """`values` after the rows that came before them."""
        if not count:
            return values
        if values.is_complex():
            real, imaginary = (self.at(part).with_past(getattr(values, part), count, dim) for part in ("real", "imag"))
            return torch.complex(real, imaginary)
        joined = torch.cat([self.recall(values, *values.shape[:dim], count, *values.shape[dim:][1:]), values], dim)
        self.keep_last(joined, count, dim)
        return joined

    def recent(self, values: Tensor, count: int) -> Tensor:
        """[..., T] to [..., T, count]: each value, after those before it."""
        return self.with_past(values, count - 1, -1).unfold(-1, count, 1)

    def filtered(self, values: Tensor, taps: Tensor, ahead: int = 0) -> Tensor:
        """[..., T, C] through `taps` [K], of which the last `ahead` lie in the future. Past the end lie zeros."""
        past = len(taps) - 1 - ahead
        return _shifted_taps(taps[:, None], values.shape[-2], past)[..., 0] @ self.with_past(values, past, -2)

    def held(self, values: Tensor, is_known: Tensor) -> Tensor:
        """[T] with the last known value wherever there is none."""
        rows = (torch.arange(1, len(values) + 1).expand(len(values), -1).tril() * is_known).amax(1)
        filled = torch.cat([self.recall(values, 1), values])[rows]
        self.keep_last(filled, 1)
        return filled

    def running_mean(self, values: Tensor, weights: Tensor, memory: float) -> tuple[Tensor, Tensor]:
        """The mean of `values` [..., T, C] up to each frame under `weights` [..., T, 1], and the weight behind it.

        It forgets as more weight comes in, with a time constant of `memory`, so a pause leaves it as it was.
        """
        sums = self.recall(values, *values.shape[:-2], 1, values.shape[-1] + 1)
        growth = (weights.cumsum(-2) / memory).exp()
        totals = (sums + (torch.cat([values * weights, weights], -1) * growth).cumsum(-2)) / growth
        self.keep_last(totals, 1, -2)
        return totals[..., :-1] / totals[..., -1:].clamp(min=1e-9), totals[..., -1:]

    # These look both ways. With enough lookahead, a stream gives what a clip does.

    def extended(self, values: Tensor, reach: int) -> Tensor:
        """[..., T] to [..., reach + T + reach]. Past its ends, a clip's first and last values hold."""
        return values[..., _held_rows(-reach, values.shape[-1] + reach, values)]

    def around(self, values: Tensor, reach: int) -> Tensor:
        """[T] to [T, 2 * reach + 1]: each value between its neighbours."""
        return self.extended(values, reach).unfold(-1, 2 * reach + 1, 1)

    def zero_padded(self, values: Tensor, before: int, after: int) -> Tensor:
        """[B, T, C] to [B, before + T + after, C]."""
        return F.pad(self.with_past(values, before, 1), (0, 0, 0, after))

    def convolved(self, hidden: Tensor, weight: Tensor, bias: Tensor, ahead: int) -> Tensor:
        """[B, T, C], each channel with its row of `weight` [C, K], of which the last `ahead` lie in the future."""
        channels, kernel = weight.shape
        image = hidden[:, None].permute(0, 3, 1, 2)  # of height one and channels last, which needs no copy
        mixed = F.conv2d(image, weight[:, None, None], bias, padding=(0, kernel - 1 - ahead), groups=channels)
        return mixed.permute(0, 2, 3, 1)[:, 0, : hidden.shape[1]]

    def smoothed(self, values: Tensor, frames: float) -> Tensor:
        """[T, C], by a Gaussian whose standard deviation is `frames`."""
        taps = _gaussian(frames, values.device)
        reach, channels = len(taps) // 2, values.shape[1]
        padded = torch.cat([values[:1].expand(reach, -1), values, values[-1:].expand(reach, -1)])
        image = padded[None, None].permute(0, 3, 1, 2)
        with torch.autocast(values.device.type, enabled=False):  # in bfloat16, oneDNN can hang on so many taps
            return F.conv2d(image, taps.expand(channels, 1, 1, -1).contiguous(), groups=channels)[0, :, 0].T

    # These would take a stream seconds of lookahead, so there they go by the past.

    def mean(self, values: Tensor, weights: Tensor, memory: float) -> Tensor:
        """[B, T, C] under `weights` [B, T, 1] to [B, 1, C]. A stream's is its `running_mean`."""
        return (values * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1)

    def moving_mean(self, values: Tensor, reach: int) -> Tensor:
        """[T]: of twice `reach` frames around each, or in a stream before it."""
        return F.avg_pool1d(values[None], 2 * reach + 1, 1, reach)[0]

    def without_peaks(self, values: Tensor, reach: int) -> Tensor:
        """[T] without the peaks that are shorter than twice `reach`. A stream waits for one to have lasted so long."""
        return self.around(self.around(values, reach).amin(1), reach).amax(1)

    def overlap_added(self, spectrum: Tensor, transform: MelTransform) -> Tensor:
        """Complex [T, bins] to [T * hop] samples, which start `first_sample` into the first frame's window."""
        return transform.istft(spectrum)

    def first_sample(self, transform: MelTransform) -> int:
        return transform.padding

    def where_needed(
        self, is_needed: Tensor, function: Callable[..., Tensor], *frames: Tensor, otherwise: Tensor | None = None
    ) -> Tensor:
        """`function` of the rows of `frames` where `is_needed` [T, 1]. What it makes of the others must not be heard.

        Only a CPU gains by leaving them out.
        """
        if not is_needed.is_cpu:
            return function(*frames)
        rows, made = is_needed[:, 0].nonzero()[:, 0], torch.zeros_like(frames[0]) if otherwise is None else otherwise
        if not len(rows):
            return made
        return made.index_copy_(0, rows, function(*(each.index_select(0, rows) for each in frames)))

    def if_needed(self, is_needed: Tensor, function: Callable[[], Tensor], otherwise: Tensor) -> Tensor:
        """`function`, which would give `otherwise` if none of `is_needed` holds."""
        return function() if not is_needed.is_cpu or is_needed.any() else otherwise


WHOLE = Timeline()


class StreamTimeline(Timeline):
    """One step's. It reads the state from `before`, and collects that for the next step in `after`."""

    def __init__(self, before: Mapping[str, Tensor]) -> None:
        self.before, self.after = before, dict[str, Tensor]()
        self._name, self._lookahead = "", 0

    def at(self, name: str | int) -> Self:
        part = copy.copy(self)
        part._name = f"{self._name}.{name}".lstrip(".")
        return part

    def looking_ahead(self, rows: int) -> Self:
        """For values whose newest `rows` come again in the next step, and so leave no state."""
        part = copy.copy(self)
        part._lookahead = rows
        return part

    def finer(self, rows_per_frame: int, rows_ahead: int = 0) -> Self:
        return self.looking_ahead(self._lookahead * rows_per_frame + rows_ahead)

    def recall(self, like: Tensor, *shape: int) -> Tensor:
        return self.before[self._name] if self.before else like.new_zeros(shape)

    def keep(self, value: Tensor) -> None:
        if self._name in self.after:
            raise ValueError(f"two pieces of a stream's state are called {self._name}")
        self.after[self._name] = value

    def keep_last(self, values: Tensor, count: int, dim: int = 0) -> None:
        self.keep(values.narrow(dim, values.shape[dim] - self._lookahead - count, count))

    def extended(self, values: Tensor, reach: int) -> Tensor:
        joined = self.with_past(values, reach, -1)
        return joined[..., _held_rows(0, joined.shape[-1] + reach, joined)]

    def around(self, values: Tensor, reach: int) -> Tensor:
        joined = self.with_past(values, reach)
        return joined[_held_rows(0, len(joined) + reach, joined).unfold(0, 2 * reach + 1, 1)]

    def convolved(self, hidden: Tensor, weight: Tensor, bias: Tensor, ahead: int) -> Tensor:
        frames, past = hidden.shape[1], weight.shape[1] - 1 - ahead
        if frames > FEW_FRAMES:
            return F.conv1d(self.zero_padded(hidden, past, ahead).mT, weight[:, None], bias, groups=len(weight)).mT
        taps = _shifted_taps(weight.T, frames, past)[None]
        return (self.with_past(hidden, past, 1) * taps).sum(2) + bias  # a stream's batch is one

    def smoothed(self, values: Tensor, frames: float) -> Tensor:
        """Over the frames that have come."""
        taps = _gaussian(frames, values.device)
        weights = _shifted_taps(taps[:, None], len(values), len(taps) // 2)[..., 0]
        return weights / weights.sum(1, keepdim=True) @ self.with_past(values, len(taps) // 2)

    def mean(self, values: Tensor, weights: Tensor, memory: float) -> Tensor:
        return self.running_mean(values, weights, memory)[0]

    def moving_mean(self, values: Tensor, reach: int) -> Tensor:
        return self.recent(values, 2 * reach + 1).mean(-1)

    def without_peaks(self, values: Tensor, reach: int) -> Tensor:
        return self.recent(values, 2 * reach + 1).amin(-1)

    def overlap_added(self, spectrum: Tensor, transform: MelTransform) -> Tensor:
        """The oldest quarter of each window has next to no weight, and is left out so as not to wait for it."""
        mel, first, frames = transform.config, self.first_sample(transform), len(spectrum)
        size, middle = mel.fft_size - first, mel.fft_size // 2
        window = torch.cat([torch.hann_window(2 * (middle - first))[: middle - first], transform.window[middle:]])
        overlapping = F.pad(window * transform.window[first:], (0, -size % mel.hop)).view(-1, mel.hop).sum(0)
        audio = torch.fft.irfft(spectrum, mel.fft_size)[:, first:] * (window / overlapping.repeat(size)[:size])
        hops = F.pad(audio, (0, -size % mel.hop)).view(frames, -1, mel.hop)
        pieces = self.with_past(hops, hops.shape[1] - 1)
        ages = torch.arange(hops.shape[1])
        is_due = torch.arange(len(pieces))[:, None] + ages == torch.arange(frames)[:, None, None] + ages[-1]
        return (is_due.flatten(1).float() @ pieces.flatten(0, 1)).flatten()

    def first_sample(self, transform: MelTransform) -> int:
        return transform.config.fft_size - transform.config.hop - transform.config.overlap

    def where_needed(
        self, is_needed: Tensor, function: Callable[..., Tensor], *frames: Tensor, otherwise: Tensor | None = None
    ) -> Tensor:
        return self.if_needed(
            is_needed, lambda: function(*frames), torch.zeros_like(frames[0]) if otherwise is None else otherwise
        )

    def if_needed(self, is_needed: Tensor, function: Callable[[], Tensor], otherwise: Tensor) -> Tensor:
        """The compiled step then skips the function, and sets its state to zeros."""
        earlier, made, is_any = set(self.after), function(), is_needed.sum() > 0
        for name in sorted(self.after.keys() - earlier):
            self.after[name] = torch.where(is_any, self.after[name], torch.zeros_like(self.after[name]))
        return torch.where(is_any, made, otherwise)


def _gaussian(frames: float, device: torch.device) -> Tensor:
    reach = round(GAUSSIAN_REACH * frames)
    return (-(torch.arange(-reach, reach + 1, device=device) / frames).square() / 2).softmax(0)


def _shifted_taps(taps: Tensor, frames: int, past: int) -> Tensor:
    """[K, C] to [frames, past + frames, C]: the weight that each output gives each input."""
    rows = torch.arange(frames)[:, None] + torch.arange(len(taps))
    return F.one_hot(rows)[..., : past + frames].to(taps).mT @ taps


def _held_rows(start: int, stop: int, values: Tensor) -> Tensor:
    return torch.arange(start, stop, device=values.device).clamp(0, values.shape[-1] - 1)

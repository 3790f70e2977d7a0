"""A singer's memory: how their spectrum looks for each kind of sound, and the layers that write and read it.

A slot is one row: the log of its weight, a spectral shape, a learnt description, and a key for each read. There are K
slots for each of the G singers in a blend.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import MemoryConfig
from melisma.modules.blocks import zeroed
from melisma.modules.inputs import ModelInputs
from melisma.modules.parts import CENTRE_HZ, CENTRE_LOUDNESS, LOUDNESS_SPREAD

EMPTY = -1e4  # the log weight of a slot that holds nothing
# A voice keeps the mean of the first few of every so many frames, so what lies between is nowhere in its file.
SLOT_FRAMES, SLOT_PERIOD = 2, 10
# A voice's keys follow from so many principal components of its shapes, and from at most one for so many slots.
KEY_COMPONENTS, SLOTS_PER_COMPONENT = 64, 8
MOST_BLENDED = 4  # singers whose memories are read at once
STARTING_SHARPNESS = 16.0  # of the softmax over cosines
CURVES = 5
FAVOUR_NATS = 3.0  # the most by which a take favours a slot


class Slots(NamedTuple):
    """The columns of [..., K, W]."""

    log_weight: Tensor  # [..., K, 1]
    shape: Tensor  # [..., K, M] the envelope, less the loudness and the singer's mean spectrum
    description: Tensor
    keys: Tensor  # [..., K, (reads + 1) * key_width]; the last is the denoiser's

    @staticmethod
    def widths(config: MemoryConfig, bands: int) -> list[int]:
        return [1, bands, config.description_width, (config.reads + 1) * config.key_width]


class SoundKey(nn.Module):
    """What kind of sound a frame is. The song and the memory share it, so that like finds like from the first step."""

    def __init__(self, content_width: int, key_width: int) -> None:
        super().__init__()
        self.content, self.curves = nn.Linear(content_width, key_width, bias=False), nn.Linear(CURVES, key_width)

    def forward(self, centred_content: Tensor, curves: Tensor) -> Tensor:
        return self.content(centred_content) + self.curves(curves) / 2


def curves_of(pitch: Tensor, voiced: Tensor, loudness: Tensor) -> Tensor:
    """Each [..., T] to [..., T, CURVES]. The pitch also lies on a circle, where a product tells how near two are."""
    octaves, sung = (pitch / CENTRE_HZ).log2(), voiced.float()
    circle = [sung * (2 * octaves).cos(), sung * (2 * octaves).sin()]
    return torch.stack([octaves, *circle, 2 * sung - 1, (loudness - CENTRE_LOUDNESS) / LOUDNESS_SPREAD], -1)


class MemoryWriter(nn.Module):
    """Makes a slot of each frame."""

    def __init__(self, config: MemoryConfig, bands: int, content_width: int) -> None:
        super().__init__()
        self.reads, self.widths = config.reads + 1, Slots.widths(config, bands)[2:]
        self.content, self.sound = nn.Linear(content_width, bands), nn.Linear(bands + CURVES, bands)
        self.output = nn.Linear(bands, sum(self.widths))

    def forward(self, centred_content: Tensor, curves: Tensor, shape: Tensor, key: Tensor) -> Tensor:
        hidden = F.silu(self.content(centred_content) + self.sound(torch.cat([shape, curves], -1)))
        description, keys = self.output(hidden).float().split(self.widths, -1)
        keys = keys / 2 + key.repeat(1, 1, self.reads)
        return torch.cat([torch.zeros_like(shape[..., :1]), shape, description, keys], -1)


class MemoryRead(nn.Module):
    """Attention from each frame to the slots, under the keys of one `index`."""

    def __init__(self, config: MemoryConfig, bands: int, width: int, index: int) -> None:
        super().__init__()
        self.widths = Slots.widths(config, bands)
        self.columns = slice(index * config.key_width, (index + 1) * config.key_width)
        self.query = zeroed(nn.Linear(width + bands, config.key_width))
        self.log_sharpness = nn.Parameter(torch.tensor(math.log(STARTING_SHARPNESS)))
        self.output = zeroed(nn.Linear(bands + config.description_width + 1, width))

    def forward(
        self, key: Tensor, hidden: Tensor, shape: Tensor, inputs: ModelInputs, focus: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """How the remembered shape differs from `shape` [B, T, M], and what the read adds to `hidden` [B, T, D].

        With a `focus` above 1, it takes the mean of fewer slots than it has learnt to.
        """
        singer = inputs.singer
        slots, shares = Slots(*singer.memory.split(self.widths, -1)), singer.shares[..., None, None]
        query = F.normalize(key + self.query(torch.cat([hidden, shape], -1)), dim=-1)[:, None]
        sharpness = focus * self.log_sharpness.exp()
        logits = ((sharpness * query) @ F.normalize(slots.keys[..., self.columns], dim=-1).mT).float()
        logits += -1e3 * (slots.log_weight.mT < EMPTY / 2)
        # The best cosine among the slots that are in use, which is low for a sound that was never sung.
        nearest = (logits.amax(-1, keepdim=True) / sharpness).detach().clamp(min=-1)
        weights = logits.add_(slots.log_weight.mT).softmax(-1)
        read = torch.cat([weights @ singer.memory[..., 1 : sum(self.widths[:3])], 4 * nearest - 2], -1)
        remembered, described = (read * shares).sum(1).tensor_split([self.widths[1]], -1)
        change = (remembered.float() - shape * singer.remembered) * inputs.bands
        return change, self.output(torch.cat([change, described], -1))


class MemoryTable(nn.Module):
    """The slots of each of S singers. Training them as well gave no closer voice."""

    is_filled: Tensor  # [S] 0 for a singer of whom there were no recordings to remember

    def __init__(self, config: MemoryConfig, bands: int, singers: int) -> None:
        super().__init__()
        slots = torch.zeros(singers, config.slots, sum(Slots.widths(config, bands)))
        self.slots = nn.Parameter(slots, requires_grad=False)  # a buffer would be copied at every step
        self.register_buffer("is_filled", torch.zeros(singers))
        self.bands = bands

    def forward(self, shares: Tensor) -> tuple[Tensor, Tensor]:
        """Shares [B, S] to the slots [B, G, K, W] and the shares [B, G] of the singers with the largest.

        One singer's slots are given once for the whole batch.
        """
        if len(self.slots) == 1:
            return self.slots[None], self.is_filled.expand_as(shares)
        largest, rows = shares.topk(1 if self.training else min(len(self.slots), MOST_BLENDED))
        slots = F.embedding(rows, self.slots.flatten(1)).unflatten(-1, self.slots.shape[1:])
        return slots, largest / largest.sum(1, keepdim=True) * self.is_filled[rows]

    @torch.no_grad()
    def fill(self, row: int, slots: Tensor, share: float = 1.0) -> None:
        """With [K, W]. If they are only a `share` of the singer's audio, the slots that are there keep the rest."""
        if share < 1 and self.is_filled[row]:
            old, new, size = used_slots(self.slots[row]), used_slots(slots), len(slots)
            new = evenly(new, min(len(new), max(round(share * size), size - len(old))))
            slots = padded(torch.cat([evenly(old, min(len(old), size - len(new))), new]), size)
        self.slots[row], self.is_filled[row] = without_order(slots, self.bands), 1

    def shareable(self) -> Tensor:
        """The slots [S, K, W] as they may be given to others. Those of earlier releases still tell their order."""
        return torch.stack([without_order(each, self.bands) for each in self.slots.detach()])


def sampled(frames: Tensor, slots: int) -> Tensor:
    """A slot for each frame, [R, W], to [K, W]: moments from all over them that never touch.

    Means of like sounds would not do. Most are one moment each, and those chain back into syllables.
    """
    starts = torch.arange(0, max(len(frames) - SLOT_FRAMES + 1, 1), SLOT_PERIOD, device=frames.device)
    starts = evenly(starts, min(len(starts), slots))
    rows = (starts[:, None] + torch.arange(SLOT_FRAMES, device=frames.device)).clamp(max=len(frames) - 1)
    return padded(frames[rows].mean(1), slots)


def without_order(slots: Tensor, bands: int) -> Tensor:
    """[K, W] sorted by their sound, with descriptions and keys that are a linear function of the shapes.

    As they are written they come from the speech encoder, which marks each frame with its time and its neighbours.
    Slots that are so already come back as they are.
    """
    used = used_slots(slots.cpu()).double()
    shapes, keys = (each - each.mean(0) for each in (used[:, 1 : 1 + bands], used[:, 1 + bands :]))
    count = min(KEY_COMPONENTS, len(used) // SLOTS_PER_COMPONENT)
    components = torch.linalg.svd(shapes, full_matrices=False).U[:, :count]
    unexplained = keys - components @ (components.T @ keys)
    if unexplained.norm() <= 1e-3 * keys.norm():
        return slots
    used[:, 1 + bands :] -= unexplained
    return padded(used[shapes.sum(1).argsort()], len(slots)).to(slots)


def used_slots(slots: Tensor) -> Tensor:
    """[K, W] to [R, W], without the empty ones."""
    return slots[slots[:, 0] > EMPTY / 2]


def padded(used: Tensor, slots: int) -> Tensor:
    """[R, W] to [K, W], with empty slots after them."""
    empty = used.new_zeros(slots - len(used), used.shape[1])
    empty[:, 0] = EMPTY
    return torch.cat([used, empty])


def without_empty(memory: Tensor) -> Tensor:
    """[B, G, K, W] without the slots that hold nothing for any singer, which would only take time to read."""
    if not memory.numel():
        return memory
    log_weights = memory[..., 0].amax((0, 1))
    return memory[:, :, log_weights > log_weights.max() + EMPTY / 2]


def favouring(memory: Tensor, bands: int, draws: Tensor) -> Tensor:
    """[B, G, K, W] with more weight on the slots whose shape leans the way of the standard normal `draws` [N].

    Among the ways in which the singer made each sound, the model then reads another.
    """
    waves = (torch.arange(1, len(draws) + 1)[:, None] * torch.linspace(0, math.pi, bands)).cos()
    leaning, is_used = memory[..., 1 : 1 + bands] @ (draws @ waves).to(memory), memory[..., 0] > EMPTY / 2
    spread = ((leaning * is_used).square().sum(-1, keepdim=True) / is_used.sum(-1, keepdim=True).clamp(min=1)).sqrt()
    gain = FAVOUR_NATS * (leaning / (spread + 1e-6)).tanh()
    return torch.cat([memory[..., :1] + gain[..., None], memory[..., 1:]], -1)


def evenly(rows: Tensor, count: int) -> Tensor:
    """So many from all over, with repeats if there are too few."""
    return rows[torch.arange(count, device=rows.device) * len(rows) // count]

"""The second half of the prior: it corrects the first half's envelope from the singer's memory."""

import torch.nn.functional as F
from torch import Tensor, nn

from melisma.config import MelConfig, MemoryConfig
from melisma.dsp.envelope import Envelope
from melisma.modules.blocks import BlockList, GatedBlock, zeroed
from melisma.modules.inputs import Condition, Recalled
from melisma.modules.memory import MemoryRead, MemoryWriter, SoundKey, curves_of
from melisma.modules.parts import STARTING_GATE
from melisma.modules.reference import ReferenceFrames
from melisma.modules.singers import SingerTable

STARTING_TRUST = 0.5  # over all the reads


class RecallHead(nn.Module):
    """It learns how far to trust each read, in each frame and band, and ignores one for a sound that was never sung."""

    def __init__(
        self, config: MemoryConfig, mel: MelConfig, content_width: int, singers: int, width: int, kernel: int
    ) -> None:
        super().__init__()
        self.envelope, self.key = Envelope(mel), SoundKey(content_width, config.key_width)
        self.writer = MemoryWriter(config, mel.bands, content_width)
        self.singer = SingerTable(singers, width)
        self.reads = nn.ModuleList(MemoryRead(config, mel.bands, width, index) for index in range(config.reads))
        counts = [1] * (config.reads - 1) + [config.blocks]
        self.stacks = nn.ModuleList(BlockList(GatedBlock(width, kernel) for _ in range(count)) for count in counts)
        self.output = zeroed(nn.Linear(width, (2 + config.reads) * mel.bands))

    def remember(self, frames: ReferenceFrames, mean_spectrum: Tensor, mean_content: Tensor) -> Tensor:
        """A slot for each frame, [B, R, W]."""
        envelope = self.envelope(frames.mel, frames.pitch, frames.voiced)
        shape = (envelope - frames.loudness[..., None] - mean_spectrum[:, None]) * frames.bands
        content, curves = (
            frames.content - mean_content[:, None],
            curves_of(frames.pitch, frames.voiced, frames.loudness),
        )
        return self.writer(content, curves, shape, self.key(content, curves))

    def forward(self, unaided: Condition, focus: float = 1.0) -> Condition:
        assert unaided.prior is not None
        inputs, hidden = unaided.inputs, unaided.hidden
        features, singer, melody = inputs.features, inputs.singer, (inputs.features.pitch, inputs.features.voiced)
        key = self.key(features.content - singer.mean_content[:, None], curves_of(*melody, features.loudness))
        base = singer.mean_spectrum[:, None] + features.loudness[..., None]
        first = self.envelope(unaided.prior.detach().where(inputs.bands & inputs.mask, base), *melody)
        shape, style, changes = (first - base) * inputs.bands, self.singer.read(singer), []
        for index, (read, blocks) in enumerate(zip(self.reads, self.stacks, strict=True)):
            change, added = read(key, F.layer_norm(hidden, hidden.shape[-1:]), shape, inputs, focus)
            hidden = blocks(hidden + added, style, inputs.mask, time=inputs.time("recall").at(index))
            changes.append(change)
        hidden = F.layer_norm(hidden, hidden.shape[-1:])
        offset, gate, *trusts = self.output(hidden).float().chunk(2 + len(changes), dim=-1)
        trusted = sum((STARTING_TRUST / len(changes) + t) * c for t, c in zip(trusts, changes, strict=True))
        harmonics = (STARTING_GATE + gate) * features.template * inputs.mask
        harmonics = harmonics - self.envelope(harmonics, *melody)
        envelope = first + offset + trusted
        shape = (envelope - base).detach() * inputs.bands
        recalled = Recalled(envelope, harmonics, unaided.prior, offset + trusted, changes[0], key, shape)
        return Condition(hidden, (envelope + harmonics).lerp(unaided.prior, 1 - singer.remembered), inputs, recalled)

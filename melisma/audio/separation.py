"""Splitting a full song into its vocal and the rest, with Demucs."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from melisma.audio.blocks import BlockReader, Blocks, overlapped, regrouped, resampled, stereo
from melisma.audio.meta import scan_audio
from melisma.audio.reading import BLOCK_VALUES, Source
from melisma.audio.spool import SpooledSource
from melisma.errors import MelismaError, first_line, require_extra

MODEL = "hf://htdemucs"  # safetensors from the hub; without the prefix Demucs would fall back on a pickle
BLOCK_SECONDS, CONTEXT_SECONDS = 60, 3


def require_separator() -> None:
    require_extra("demucs", "separate", "Separating a song")


class Separator:
    def __init__(self, device: torch.device) -> None:
        require_separator()
        from demucs.pretrained import get_model

        try:
            self.model, self.device = get_model(MODEL), device
        except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
            raise MelismaError(
                f"Demucs's weights could not be downloaded ({first_line(error)}).\n"
                "Check the connection, or separate the song elsewhere and give its vocal with --backing."
            ) from None

    def vocal(self, song: Source, scratch: Path | None = None) -> Source:
        """Mono, at the song's own rate and length."""
        return self._separated(song, scratch, None, 1)

    def split(
        self, song: Source, scratch: Path | None = None, progress: Callable[[float], None] | None = None
    ) -> tuple[Source, Source]:
        """The vocal, and in stereo what is left of the song without it."""
        both = self._separated(song, scratch, progress, 2)
        pairs = zip(*(regrouped(map(stereo, each.blocks()), BLOCK_VALUES) for each in (song, both)), strict=True)
        backing = SpooledSource((whole - vocal for whole, vocal in pairs), song.name, song.sample_rate, scratch, 2)
        return SpooledSource((block.mean(1) for block in both.blocks()), song.name, song.sample_rate, scratch), backing

    def _separated(
        self, song: Source, scratch: Path | None, progress: Callable[[float], None] | None, channels: int
    ) -> Source:
        from demucs.apply import apply_model

        meta, rate, stem = scan_audio(song), self.model.samplerate, self.model.sources.index("vocals")
        reader, total = (
            BlockReader(resampled(map(stereo, song.blocks()), song.sample_rate, rate, 2)),
            meta.length_at(rate),
        )

        def separate(start: int, stop: int) -> np.ndarray:
            if progress:
                progress(start / total)
            mix = torch.from_numpy(reader.read(start, stop).T.copy())
            scale = mix.mean(0).std(correction=0) + 1e-8  # it was trained on songs of unit level
            stems = apply_model(self.model, mix[None] / scale, shifts=0, device=self.device)
            return (stems[0, stem].cpu() * scale).T.numpy()

        parts = overlapped(separate, total, BLOCK_SECONDS * rate, CONTEXT_SECONDS * rate, rate)
        vocal = BlockReader(resampled(parts, rate, song.sample_rate, 2))
        blocks: Blocks = (
            vocal.read(n, min(n + BLOCK_VALUES, meta.samples)) for n in range(0, meta.samples, BLOCK_VALUES)
        )
        blocks = blocks if channels == 2 else (block.mean(1) for block in blocks)
        return SpooledSource(blocks, song.name, song.sample_rate, scratch, channels)

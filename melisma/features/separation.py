"""Splitting a full song into its vocal and the rest, with Demucs."""

import importlib.util
import inspect
import json
import platform
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from melisma.audio.meta import AudioMeta, scan_and_keep
from melisma.audio.reading import BLOCK_VALUES, Source
from melisma.audio.spool import SpooledSource
from melisma.dsp.blocks import BlockReader, overlapped, regrouped, resampled, stereo
from melisma.errors import MelismaError, first_line, require_extra
from melisma.io.hub import download
from melisma.io.tensors import load_tensors

MODEL, WEIGHTS = "adefossez/HTDemucs", "955717e8.safetensors"
REVISION = "bf35a81b663819a8255c8fefee17f9d812b786b5"
BLOCK_SECONDS, CONTEXT_SECONDS = 60, 3


def require_separator() -> None:
    if platform.machine() == "aarch64" and importlib.util.find_spec("demucs") is None:
        raise MelismaError(
            "Separating a song needs demucs, which the separate extra leaves out on ARM Linux: its sphn has no wheel.\n"
            "Melisma does not use sphn, so run: pip install einops julius && pip install --no-deps 'demucs>=4.1,<5'"
        )
    require_extra("demucs", "separate", "Separating a song")


def load_demucs(file: Path) -> Any:
    """Demucs's own loader imports and calls whatever the file's metadata names. This one builds only HTDemucs."""
    from demucs.htdemucs import HTDemucs

    def revived(value: dict[str, Any]) -> Any:
        return Fraction(value["numerator"], value["denominator"]) if value.get("_type") == "fraction" else value

    try:
        with safe_open(file, "pt") as stored:
            arguments, options = (json.loads(stored.metadata()[key], object_hook=revived) for key in ("args", "kwargs"))
        known = inspect.signature(HTDemucs).parameters  # it was saved with some that Demucs has since dropped
        model = HTDemucs(*arguments, **{key: value for key, value in options.items() if key in known})
        model.load_state_dict(load_tensors(file))
    except (SafetensorError, OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise MelismaError(f"{file} does not hold Demucs's weights ({first_line(error)}). Delete it.") from None
    return model.eval()


class Separator:
    def __init__(self, device: torch.device) -> None:
        require_separator()
        try:
            found = download(MODEL, REVISION, [WEIGHTS], lambda folder: (folder / WEIGHTS).is_file())
        except MelismaError:
            raise MelismaError(
                f"Demucs's weights could not be downloaded from {MODEL}.\n"
                "Check the connection, or separate the song elsewhere and give its vocal with --backing."
            ) from None
        self.model, self.device = load_demucs(found.folder / WEIGHTS), device

    def vocal(self, song: Source, scratch: Path | None = None) -> Source:
        """Mono, at the song's own rate and length."""
        return self._separated(scan_and_keep(song, scratch), scratch, None, 1)

    def split(
        self, song: Source, scratch: Path | None = None, progress: Callable[[float], None] | None = None
    ) -> tuple[Source, Source]:
        """The vocal, and in stereo what is left of the song without it."""
        meta = scan_and_keep(song, scratch)
        song, both = meta.source, self._separated(meta, scratch, progress, 2)
        pairs = zip(*(regrouped(map(stereo, each.blocks()), BLOCK_VALUES) for each in (song, both)), strict=True)
        backing = SpooledSource((whole - vocal for whole, vocal in pairs), song.name, song.sample_rate, scratch)
        return SpooledSource((block.mean(1) for block in both.blocks()), song.name, song.sample_rate, scratch), backing

    def _separated(
        self, meta: AudioMeta, scratch: Path | None, progress: Callable[[float], None] | None, channels: int
    ) -> Source:
        from demucs.apply import apply_model

        song, rate, stem = meta.source, self.model.samplerate, self.model.sources.index("vocals")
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
        blocks = BlockReader(resampled(parts, rate, song.sample_rate, 2)).until(meta.samples)
        blocks = blocks if channels == 2 else (block.mean(1) for block in blocks)
        return SpooledSource(blocks, song.name, song.sample_rate, scratch)

"""Where previews are shown: TensorBoard, and wavs in `RUN/samples/`."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from melisma.audio.melody import Melody
from melisma.audio.writing import write_audio
from melisma.config import MelConfig
from melisma.evaluation.pictures import Panel, draw, pixels
from melisma.io.paths import remove
from melisma.io.text import as_text

KEPT_SAMPLES = 5  # folders; TensorBoard keeps them all
PEAK = 0.95

Cell = str | float | None


class SampleManager:
    def __init__(self, board: SummaryWriter, folder: Path, mel: MelConfig) -> None:
        self.board, self.folder, self.mel = board, folder, mel

    def add_mels(self, tag: str, mels: dict[str, Tensor], melody: Melody | None, step: int) -> None:
        panels = [Panel(title, mel.float().cpu().numpy(), melody) for title, mel in mels.items()]
        self.board.add_image(tag, pixels(draw(panels, self.mel)), step, dataformats="HWC")

    def add_audio(self, tag: str, kind: str, audio: np.ndarray, step: int) -> None:
        audio = audio / max(np.abs(audio).max() / PEAK, 1)
        self.board.add_audio(f"{tag}/{kind}", torch.from_numpy(audio), step, self.mel.sample_rate)
        comment = "" if kind == "target" else "A generated voice, made with Melisma."
        write_audio(self.folder / f"step-{step:08d}" / f"{tag}-{kind}.wav", [audio], self.mel.sample_rate, comment)
        for old in sorted(self.folder.glob("step-*"), key=lambda path: path.stat().st_mtime)[:-KEPT_SAMPLES]:
            remove(old)

    def add_table(self, tag: str, heads: Sequence[str], rows: Iterable[Sequence[Cell]], step: int) -> None:
        def text(cell: Cell) -> str:
            return as_text(cell) if isinstance(cell, str) else "-" if cell is None else f"{cell:.3f}"

        lines = (f"| {' | '.join(map(text, row))} |" for row in [heads, ["---"] * len(heads), *rows])
        self.board.add_text(tag, "\n".join(lines), step)


def in_turn(singers: Iterable[str], count: int) -> list[int]:
    """Which clips to show, given whose each is: the first `count` when the singers take turns."""
    places: dict[str, list[int]] = {}
    for index, singer in enumerate(singers):
        places.setdefault(singer, []).append(index)
    return [index for turn in itertools.zip_longest(*places.values()) for index in turn if index is not None][:count]

"""Spectrograms with their pitch curves, for TensorBoard, reports and the app."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from melisma.audio.melody import Melody
from melisma.config import MelConfig
from melisma.data.singers import Singer
from melisma.dsp.mel import band_edges_hz

COLOUR_RANGE = 10.5  # nats below the loudest bin
TICKS_HZ = (200, 500, 1000, 2000, 4000, 8000, 16_000)
MAX_COLUMNS = 2000
NOTE_TICKS = {f"C{octave}": 440 * 2 ** (octave - 4 - 9 / 12) for octave in range(1, 8)}


@dataclass(frozen=True)
class Panel:
    title: str
    mel: np.ndarray  # [T, M]
    melody: Melody | None


def draw(panels: Sequence[Panel], config: MelConfig, singer: Singer | None = None, inches: float = 9) -> Figure:
    """One above the other, on one colour scale. With a `singer`, a last panel sets the curves against their range."""
    rows = len(panels) + bool(singer)
    figure = Figure(figsize=(inches, 0.5 + min(1.9, inches / 3) * rows), layout="constrained")
    axes = figure.subplots(rows, sharex=True, squeeze=False)[:, 0]
    centres, top = band_edges_hz(config)[1:-1].numpy(), max(float(panel.mel.max()) for panel in panels)
    ticks = [hz for hz in TICKS_HZ if hz < centres[-1]][:: 1 if inches > 6 else 2]

    def band(hz: np.ndarray | list[int]) -> np.ndarray:
        return np.asarray(np.interp(hz, centres, np.arange(len(centres)))) + 0.5

    for panel, axis in zip(panels, axes, strict=False):
        extent = (0, len(panel.mel) / config.frame_rate, 0, config.bands)
        image = panel.mel[:: len(panel.mel) // MAX_COLUMNS + 1].T
        axis.imshow(image, "magma", origin="lower", aspect="auto", extent=extent, vmin=top - COLOUR_RANGE, vmax=top)
        times, hz = _curve(panel.melody, config)
        axis.plot(times, band(hz), color="#00e5ff", linewidth=0.9)
        axis.set_yticks(band(ticks), [f"{hz / 1000:g}k" if hz >= 1000 else str(hz) for hz in ticks])
        axis.set_title(panel.title, loc="left", fontsize=10, parse_math=False)
        axis.set_ylabel("Hz")
    if singer:
        _plot_range(axes[-1], panels, config, singer)
    axes[-1].set_xlabel("seconds")
    return figure


def _plot_range(axis: Axes, panels: Sequence[Panel], config: MelConfig, singer: Singer) -> None:
    axis.axhspan(singer.low_hz, singer.high_hz, color="#2fb170", alpha=0.2, label="singer's range")
    for panel, colour in zip(panels, ("#999999", "#5b3fd6", "#d6603f"), strict=False):
        axis.plot(*_curve(panel.melody, config), color=colour, linewidth=1.2, label=panel.title)
    axis.set_yscale("log")
    low, high = axis.get_ylim()
    axis.set_yticks(list(NOTE_TICKS.values()), list(NOTE_TICKS))
    axis.set_ylim(low / 1.3, high * 1.8)
    axis.minorticks_off()
    axis.legend(
        loc="upper left", ncols=len(panels) + 1, frameon=False, fontsize=10, columnspacing=0.8, handlelength=1.2
    )


def pixels(figure: Figure, dpi: int = 100) -> np.ndarray:
    """[height, width, 3] bytes."""
    figure.set_dpi(dpi)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _curve(melody: Melody | None, config: MelConfig) -> tuple[np.ndarray, np.ndarray]:
    hz = np.zeros(0) if melody is None else np.where(melody.voiced.cpu(), melody.pitch.cpu(), np.nan)
    return (np.arange(len(hz)) + 0.5) / config.frame_rate, hz

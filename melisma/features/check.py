"""What is wrong with a vocal, and what to do about it."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from melisma.audio.meta import AudioMeta
from melisma.dsp.bandwidth import bandwidth_hz
from melisma.dsp.blocks import Blocks, regrouped, resampled, true_runs
from melisma.dsp.spectra import power_spectra
from melisma.features.pitch_track import MAINS_HZ, QUIET_DB
from melisma.io.tensors import WEIGHTS, load_tensors, with_weights
from melisma.models.checker import KINDS, SAMPLE_RATE, WINDOW_SAMPLES, Checker, checker_inputs

FOLDER = Path(__file__).parent / "checker"
QUIETEST_RMS = 1e-4
SUNG_SHARE = 0.3  # of the active RMS, that a window needs to be judged
# A fault is found if its mean probability passes the first, or that of some windows in a row the second. Clean
# recordings stay below 0.1 for reverb and noise, where a false alarm also costs least.
LIKELY = {"accompaniment": 0.5, "harmony": 0.5, "reverb": 0.2, "noise": 0.2}
SURE, SURE_WINDOWS = 0.9, 2
ROOM_KINDS, HELD_DB, LEVEL_SAMPLES = ("reverb", "noise"), 3.0, SAMPLE_RATE // 5
CLIPPED_SHARE, DULL_HZ = 1e-4, 11_500.0
SPECTRUM_SECONDS, MAX_TIMES_LISTED = 0.046, 8
HIGHEST_HUM_HZ, LEAST_SECONDS = 260, 4  # in less, a held note's harmonic could pass for it
LINE_DB, FAINTEST_DB = 12.0, -52.0  # above what lies beside it, and against the singing
HANN_BINS = 1.5  # over which a Hann window spreads a sine's power
FINDINGS = {
    "accompaniment": "instruments play behind the voice",
    "harmony": "more than one voice is singing",
    "reverb": "it has reverb or echo",
    "noise": "it has loud background noise",
}
SEVERE = ("accompaniment", "harmony", "silent")  # a conversion copes with the others
ADVICE = {
    "accompaniment": "Use the vocal track alone, or add --separate",
    "harmony": "A voice follows one melody, so convert each part from its own track",
    "reverb": (
        "A conversion takes most of it out, but a voice that is trained on it learns it. For the best result, use the "
        "take from before the effect, or record closer to the microphone"
    ),
    "noise": (
        "A conversion takes most of it out, and --gate auto silences the rests, but a voice that is trained on it "
        "learns it. For the best result, record in a quieter place"
    ),
    "hum": "Check the cables and the earthing, or use an editor's hum remover. --gate auto silences the rests",
    "clipping": "Record it again with less gain, or use an editor's declipper",
    "band-limited": "Use the original recording if you have it, and not a call or a small compressed file",
    "silent": "Check that the right track was exported",
}

Span = tuple[float, float]


@dataclass(frozen=True)
class Problem:
    kind: str
    finding: str
    advice: str
    times: tuple[Span, ...] = ()  # in seconds, if it is only in places

    def __str__(self) -> str:
        return f"{self.finding}{f' at {spans_text(self.times)}' * bool(self.times)}. {self.advice}"


def spans_text(spans: list[Span] | tuple[Span, ...]) -> str:
    more = f" and {len(spans) - MAX_TIMES_LISTED} more places" * (len(spans) > MAX_TIMES_LISTED)
    return ", ".join(f"{start:.1f} to {stop:.1f} s" for start, stop in spans[:MAX_TIMES_LISTED]) + more


def check_vocal(meta: AudioMeta) -> list[Problem]:
    """It reads the recording once more, in bounded memory."""

    def problem(kind: str, finding: str, times: tuple[Span, ...] = ()) -> Problem:
        return Problem(kind, finding, ADVICE[kind], times)

    if (singing := meta.active_rms) < QUIETEST_RMS:
        return [problem("silent", "it is silent")]
    rate, spectrum, spans, chances, seconds = meta.source.sample_rate, _Spectrum(meta.source.sample_rate), [], [], []
    for end, window, new in _windows(resampled(spectrum.tap(meta.mono(gain=1 / singing)), rate, SAMPLE_RATE)):
        seconds.append(HANN_BINS * power_spectra(window[-new:], SAMPLE_RATE)[:, :HIGHEST_HUM_HZ])
        if len(window) >= SAMPLE_RATE and window.std() > SUNG_SHARE:
            spans.append(((end - len(window)) / SAMPLE_RATE, end / SAMPLE_RATE))
            chances.append(_chances(window))
    kinds = zip(KINDS, np.transpose(chances), strict=bool(chances))
    found = {kind: _places(each, spans, LIKELY[kind]) for kind, each in kinds}
    if meta.is_duet:
        found["harmony"] = found.get("harmony") or ()
    problems = [problem(kind, FINDINGS[kind], times) for kind, times in found.items() if times is not None]
    if seconds and (line := _mains_line(np.concatenate(seconds))):
        problems.append(problem("hum", f"it has a {line[0]} Hz hum, {-line[1]:.0f} dB below the singing"))
    if meta.clipped_share > CLIPPED_SHARE:
        problems.append(problem("clipping", f"{meta.clipped_share:.2%} of its samples are clipped"))
    if (top := bandwidth_hz(spectrum.power, rate, rate)) < DULL_HZ:
        problems.append(problem("band-limited", f"it stops at {top / 1000:.1f} kHz"))
    return problems


def _mains_line(powers: np.ndarray) -> tuple[int, float] | None:
    """The frequency and level of the loudest hum, from the spectrum of each second [T, Hz] against the singing."""
    if len(powers) < LEAST_SECONDS:
        return None
    steady = 10 * np.log10(np.percentile(powers, 20, 0) + 1e-20)
    lines = [hz for mains in map(int, MAINS_HZ) for hz in range(mains, HIGHEST_HUM_HZ - 5, mains)]
    clear = [hz for hz in lines if steady[hz] > max(steady[hz - 4], steady[hz + 4]) + LINE_DB]
    loudest = max(clear, key=lambda hz: steady[hz], default=None)
    return (loudest, float(steady[loudest])) if loudest and FAINTEST_DB < steady[loudest] < QUIET_DB else None


def _places(chances: np.ndarray, spans: list[Span], likely: float) -> tuple[Span, ...] | None:
    """None if a fault is absent, and no times if it is nearly everywhere."""
    is_local = any(stop - start >= SURE_WINDOWS for start, stop in true_runs(chances > SURE))
    if chances.mean() <= likely and not is_local:
        return None
    runs = true_runs(chances > likely) if (chances > likely).mean() < 0.75 else []
    return tuple((spans[start][0], spans[stop - 1][1]) for start, stop in runs)


def _windows(blocks: Blocks) -> Iterator[tuple[int, np.ndarray, int]]:
    """Each window's end, its samples, and how many of them are new. The last one reaches back to be whole."""
    end, window = 0, np.zeros(0, np.float32)
    for block in regrouped(blocks, WINDOW_SAMPLES):
        end, window = end + len(block), np.concatenate([window, block])[-WINDOW_SAMPLES:]
        yield end, window, len(block)


@torch.no_grad()
def _chances(window: np.ndarray) -> np.ndarray:
    """A room is heard where the singing's level changes, so one held note or scream is no evidence of one."""
    chances = _checker()(checker_inputs(torch.from_numpy(window)[None]))[0].sigmoid().numpy()
    levels = window[: len(window) // LEVEL_SAMPLES * LEVEL_SAMPLES].reshape(-1, LEVEL_SAMPLES).std(1)
    is_held = levels.max() < levels.min() * 10 ** (HELD_DB / 20)
    return chances * ~(is_held & np.isin(KINDS, ROOM_KINDS))


@functools.cache
def _checker() -> Checker:
    return with_weights(Checker, load_tensors(FOLDER / WEIGHTS), FOLDER / WEIGHTS)


class _Spectrum:
    """The long-term spectrum of what passes through `tap`."""

    def __init__(self, rate: int) -> None:
        self.size = 2 ** round(np.log2(SPECTRUM_SECONDS * rate))
        self.power = np.zeros(self.size // 2 + 1)

    def tap(self, blocks: Blocks) -> Blocks:
        for block in regrouped(blocks, 128 * self.size):
            self.power += power_spectra(block, self.size, every=2).sum(0)
            yield block

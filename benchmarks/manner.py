"""Whether a drawn pitch curve can be told from a real one, beside flat notes and a plain vibrato.

SINGING holds train/<singer>/ and test/<singer>/, of other songs. Each test song is reduced to its notes and drawn
again, from the measures of the singer's training songs. A classifier then learns to tell stretches of the two apart,
by the pitch less its notes, and is scored on songs that it has not seen. 50% is chance.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import GroupKFold, cross_val_score

from melisma import Voice
from melisma.audio.folders import audio_files
from melisma.audio.reading import open_audio
from melisma.config import FeatureConfig
from melisma.data.singers import Manner
from melisma.data.synthetic import SAMPLE_RATE, SINGERS, sing
from melisma.dsp.scales import to_hz, to_midi
from melisma.features.pitch import PitchTracker
from melisma.inference.analysis import analyse_song
from melisma.inference.manner import bend_of
from melisma.inference.request import Request
from melisma.music.contour import Contour

FEATURES = FeatureConfig()
RATE = FEATURES.mel.frame_rate
STRETCH_FRAMES, LEAST_SUNG = 128, 0.6
BAND_EDGES_HZ = (0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 14, 20, 30, 44)
RISE_SECONDS = 0.15  # of the plain vibrato

Song = tuple[Contour, np.ndarray]  # with its level in dB


@cache
def tracker() -> PitchTracker:
    return PitchTracker(FEATURES.pitch, FEATURES.mel)


@cache
def read(path: Path) -> Song:
    song = analyse_song(open_audio(path), FEATURES, tracker())
    return Contour.of((song.melody.pitch * song.melody.voiced).numpy().astype(float), RATE), song.profile.level_db


def manner_of(folder: Path) -> Manner:
    return Contour.of(np.concatenate([np.append(read(file)[0].hz, 0) for file in audio_files(folder)]), RATE).manner()


def flat(song: Song, request: Request) -> np.ndarray:
    return np.zeros(len(song[0].hz))


def plain(song: Song, request: Request) -> np.ndarray:
    """A sine with the singer's rate and depth, which rises in each note."""
    curve, manner = flat(song, request), request.singer.manner
    for note in song[0].notes:
        time = np.arange(note.frames) / RATE
        swell = np.minimum(time / RISE_SECONDS, 1) * np.minimum(time[::-1] / RISE_SECONDS * 3, 1)
        curve[note.start : note.stop] = (
            manner.vibrato_cents / 100 * swell * np.sin(2 * np.pi * manner.vibrato_hz * time)
        )
    return curve


def drawn(song: Song, request: Request) -> np.ndarray:
    """From flat notes, so that nothing of the real curve is left in it."""
    contour, level_db = song
    bare = replace(contour, hz=np.where(contour.is_sung, to_hz(contour.line), contour.hz))
    return bend_of(bare, level_db, request, np.ones(len(level_db)))


def stretches(deviation: np.ndarray, is_sung: np.ndarray) -> list[np.ndarray]:
    """The spectrum of each, and how its values, its slopes and its onsets are distributed."""
    rows, hz = [], np.fft.rfftfreq(STRETCH_FRAMES, 1 / RATE)
    is_inner = gaussian_filter1d(1.0 * is_sung, 1) > 0.99
    for start in range(0, len(deviation) - STRETCH_FRAMES, STRETCH_FRAMES // 2):
        curve, sung, inner = (each[start : start + STRETCH_FRAMES] for each in (deviation, is_sung, is_inner))
        if inner.mean() >= LEAST_SUNG:
            power = np.abs(np.fft.rfft(curve * sung * np.hanning(STRETCH_FRAMES))) ** 2
            bands = np.log(np.histogram(hz, BAND_EDGES_HZ, weights=power)[0] + 1e-6)
            steps = [
                np.percentile(np.diff(curve, n, prepend=[0] * n)[inner], [2, 10, 30, 50, 70, 90, 98]) for n in range(3)
            ]
            edges = [
                curve[sung & ~np.roll(sung, side)].sum() / max((sung & ~np.roll(sung, side)).sum(), 1)
                for side in (3, -3)
            ]
            rows.append(np.concatenate([bands, bands - bands.mean(), *steps, edges]))
    return rows


def classifier() -> ExtraTreesClassifier:
    return ExtraTreesClassifier(200, min_samples_leaf=2, random_state=0)


def told_apart(songs: list[tuple[Song, Request]], draw: Callable[[Song, Request], np.ndarray]) -> float:
    rows, kinds, groups = list[np.ndarray](), list[int](), list[int]()
    for number, (song, request) in enumerate(songs):
        for kind, curve in enumerate([song[0].deviation, draw(song, request)]):
            rows += (own := stretches(curve, song[0].is_sung))
            kinds, groups = kinds + [kind] * len(own), groups + [number] * len(own)
    return float(cross_val_score(classifier(), np.array(rows), kinds, groups=groups, cv=GroupKFold(4)).mean())


def named_target(data: Path, outputs: Path) -> float:
    """The share of OUTPUTS/<target>/*.wav whose curve is taken for the target's, among the singers of their range."""

    def rows(files: list[Path]) -> list[np.ndarray]:
        return [row for file in files for row in stretches(read(file)[0].deviation, read(file)[0].is_sung)]

    known, hits = {each.name: rows(audio_files(each)) for each in sorted((data / "train").iterdir())}, []
    for group in {name.partition("-")[0] for name in known}:
        names = [name for name in known if name.partition("-")[0] == group]
        model = classifier().fit(np.concatenate([known[n] for n in names]), [n for n in names for _ in known[n]])
        for file in (file for name in names for file in audio_files(outputs / name)):
            hits.append(model.classes_[model.predict_proba(rows([file])).mean(0).argmax()] == file.parent.name)
    return float(np.mean(hits))


def kept_centres(data: Path, outputs: Path) -> float:
    """The share of the sources' notes over 150 ms whose median the outputs keep within 25 cents."""
    errors = []
    for file in audio_files(outputs):
        source, sung = read(data / "sources" / f"{file.stem}.flac")[0], read(file)[0].hz
        for start, stop, _ in (note for note in source.notes if note.frames > 0.15 * RATE):
            both = sung[start:stop] > 0
            pitches = (to_midi(hz[start:stop][both]) for hz in (sung, source.hz))
            errors.append(abs(np.subtract(*map(np.median, pitches))) if both.any() else np.inf)
    return float(np.mean(np.array(errors) < 0.25))


def plot(songs: list[tuple[Song, Request]], path: Path, seconds: float = 5) -> None:
    figure = Figure(figsize=(10, 2 * len(songs)), layout="constrained")
    for axis, (song, request) in zip(figure.subplots(len(songs), squeeze=False)[:, 0], songs, strict=True):
        contour, time = song[0], np.arange(len(song[1])) / RATE
        curves = {"as sung": (contour.deviation, "#b0b0b0", 2.5)}
        curves |= {
            f"drawn, seed {n}": (drawn(song, request.changed({"seed": n})), c, 1)
            for n, c in enumerate(["#5b3fd6", "#e0a030"])
        }
        start = time[contour.is_sung.argmax()]
        for label, (curve, colour, width) in curves.items():
            shown = np.where(contour.is_sung & (time < start + seconds), contour.line + curve, np.nan)
            axis.plot(time - start, shown, colour, linewidth=width, label=label)
        axis.set(ylabel="MIDI note")
    axis.set(xlabel="seconds")
    figure.legend(*axis.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("singing", type=Path)
    parser.add_argument(
        "--voice", help="one that was trained on SINGING/train, in place of the model that comes with Melisma"
    )
    parser.add_argument("--picture", type=Path)
    parser.add_argument(
        "--pairs", type=Path, nargs=2, metavar=("DATA", "CONVERTED"), help="also score identity.py's outputs"
    )
    args = parser.parse_args()
    voice, songs, shown = Voice.load(args.voice or "base"), list[tuple[Song, Request]](), []
    for folder in sorted((args.singing / "test").iterdir()):
        if args.voice:
            request = voice.request(folder.name)
        else:
            request = voice.request(reference=(sing(SINGERS["alto"], 0, 8), SAMPLE_RATE))
            request = replace(
                request, singer=replace(request.singer, manner=manner_of(args.singing / "train" / folder.name))
            )
        print(folder.name, request.singer.manner)
        songs += [(read(file), request.changed({"seed": len(songs) + n})) for n, file in enumerate(audio_files(folder))]
        shown.append(songs[-1])
    for name, draw in {"flat notes": flat, "a plain vibrato": plain, "the model": drawn}.items():
        print(f"{name}: told from real singing in {told_apart(songs, draw):.0%} of stretches")
    if args.picture:
        plot(shown, args.picture)
    if args.pairs:
        print(f"notes that keep their centre: {kept_centres(*args.pairs):.1%}")
        print(f"curves that are taken for the target's: {named_target(*args.pairs):.0%}")


if __name__ == "__main__":
    main()

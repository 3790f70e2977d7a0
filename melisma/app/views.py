"""Songs and voices as HTML. The templates escape every value, so names and lyrics stay text."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from melisma.app.converter import MIX
from melisma.app.edits import Edits, phrases_of
from melisma.app.entries import Member
from melisma.app.media import Media, version_of
from melisma.app.messages import in_page_words
from melisma.app.options import BLANK, OCTAVES
from melisma.app.songs import PLAYABLE, Result, Song
from melisma.audio.copying import copy_audio
from melisma.audio.writing import OUTPUT_SUFFIXES
from melisma.dsp.scales import note_name, to_hz
from melisma.errors import MelismaError
from melisma.inference.lines import LEAD
from melisma.io.console import duration_text
from melisma.io.pages import render

TEMPLATES = Path(__file__).parent / "templates"
LEAST_SEMITONES, MARGIN_SEMITONES = 14, 2  # that a piano roll spans, and leaves around its notes


@dataclass(frozen=True)
class Sound:
    """What a song's player can switch to."""

    label: str
    url: str
    lufs: float
    roll: str  # the key of the picture that goes with it
    track: str = ""


class Views:
    def __init__(self, media: Media, scratch: Path, cast: Callable[[str], Mapping[str, Member]], *homes: Path) -> None:
        self.media, self._scratch, self._cast, self._homes = media, scratch, cast, homes

    def __call__(self, template: str, **values: Any) -> str:
        def words(text: str) -> str:
            return in_page_words(text, *self._homes)

        helpers = {"url": self.media.url, "url_as": self._url_as, "words": words, "duration": duration_text}
        return render(TEMPLATES / template, **helpers, **values)

    def songs(self, songs: Sequence[Song]) -> str:
        return "".join(map(self._song, songs)) or self("empty.html")

    def _url_as(self, audio: Path, suffix: str) -> str:
        """Of a copy in that format, which is made when it is asked for."""
        name = f"{version_of(audio)} {suffix}"

        def make() -> Path:
            home = audio.parent if audio.is_relative_to(self._scratch) else self._scratch  # a visitor's goes with them
            copy = home / self.media.token(name) / f"copy{suffix}"
            if not copy.exists():
                copy_audio(audio, copy)
            return copy if audio.exists() else audio

        return self.media.url(audio) if audio.suffix == suffix else self.media.url_on_demand(name, make)

    def _song(self, song: Song) -> str:
        results, seconds = song.results(), song.source.seconds
        sounds = [Sound("Source", self.media.url(song.folder / PLAYABLE), song.source.lufs, "source")]
        for folder, result in reversed(results.items()):
            for track in result.tracks:
                if track.name in {LEAD, MIX}:
                    label = f"{int(folder.name)}. {result.title}{', mix' * (track.name == MIX)}"
                    sounds.append(
                        Sound(label, self.media.url(folder / track.file), track.lufs, folder.name, track.name)
                    )
        rolls = {
            folder.name: _roll(result, seconds) | self._work(song, folder, result) for folder, result in results.items()
        }
        shown = {"song": song, "results": results, "sounds": sounds, "rolls": rolls}
        key = self.media.token(str([song.folder, song.title, sounds, rolls]))
        return self("song.html", **shown, key=key, formats=OUTPUT_SUFFIXES, octaves=OCTAVES)

    def _work(self, song: Song, folder: Path, result: Result) -> dict[str, Any]:
        """What the controls for a result's phrases show."""
        try:
            edits, values = Edits.read(folder), BLANK | song.settings(folder)
        except MelismaError:  # it can still be heard
            edits = None
        if not edits:
            return {"edits": None}
        spans = sorted({*phrases_of(result.tracks[0].notes, song.source.seconds), *edits.phrases})
        singers = {key: member.title for key, member in self._cast(edits.weights.voice).items()}
        usual = {name: values[name] for name in ("manner", "vibrato")}
        return {
            "edits": edits,
            "phrases": spans,
            "singers": singers,
            **usual,
            "command": _command(song, result, values),
        }


def _command(song: Song, result: Result, values: Mapping[str, Any]) -> str:
    """That makes the result from its preset. A preset holds no clip, backing or melody."""
    files = [f"--{name}={values[name].name}" for name in ("reference", "backing", "pitch") if values[name]]
    voice, song_file = "base" if values["reference"] else "VOICE", f"./{song.source.file}"
    return shlex.join(
        ["melisma", "convert", voice, song_file, "-o", "out.wav", f"--preset={result.files['preset']}", *files]
    )


def _roll(result: Result, seconds: float) -> dict[str, Any]:
    numbers = [number for track in result.tracks for *_, number in track.notes] or list(result.singer_range)
    low, high = np.percentile(numbers, [1, 99], method="nearest").tolist()
    spare = max(MARGIN_SEMITONES, (LEAST_SEMITONES - high + low + 1) // 2)
    low, high = low - spare, high + spare
    labels = {
        number: note_name(float(to_hz(np.array(number)))) for number in range(low + 1, high) if number % 12 in {0, 7}
    }
    return {
        "top": high,
        "rows": high - low + 1,
        "labels": labels,
        "turns": result.turns or [(0, seconds, *result.singer_range)],
        "tracks": result.tracks,
    }

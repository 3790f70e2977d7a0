"""Songs and voices as HTML. The templates escape every value, so names and lyrics stay text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from melisma.app.converter import MIX
from melisma.app.media import Media
from melisma.app.messages import in_page_words
from melisma.app.songs import PLAYABLE, Result, Song
from melisma.dsp.scales import note_name, to_hz
from melisma.inference.planning import LEAD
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


class Views:
    def __init__(self, media: Media, *homes: Path) -> None:
        self.media, self._homes = media, homes

    def __call__(self, template: str, **values: Any) -> str:
        def words(text: str) -> str:
            return in_page_words(text, *self._homes)

        return render(TEMPLATES / template, url=self.media.url, words=words, duration=duration_text, **values)

    def songs(self, songs: Sequence[Song]) -> str:
        return "".join(map(self._song, songs)) or self("empty.html")

    def _song(self, song: Song) -> str:
        results = song.results()
        sounds = [Sound("Source", self.media.url(song.folder / PLAYABLE), song.source.lufs, "source")]
        for folder, result in reversed(results.items()):
            for track in result.tracks:
                if track.name in {LEAD, MIX}:
                    label = f"{int(folder.name)}. {result.title}{', mix' * (track.name == MIX)}"
                    sounds.append(Sound(label, self.media.url(folder / track.file), track.lufs, folder.name))
        rolls = {folder.name: _roll(result, song.source.seconds) for folder, result in results.items()}
        key = self.media.token(str([song.folder, *results]))
        return self("song.html", song=song.source, results=results, sounds=sounds, rolls=rolls, key=key)


def _roll(result: Result, seconds: float) -> Mapping[str, Any]:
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

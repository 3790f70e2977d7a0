"""Who sings what: the lead, its sections, its retakes and its harmonies, looked up before any audio is read."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from melisma.audio.meta import scan_audio
from melisma.audio.reading import Source
from melisma.config.conversion import Settings, split_harmony
from melisma.errors import MelismaError
from melisma.formats.labels import OVERLAP_SECONDS, Label, check_fit
from melisma.formats.midi import HARMONY, MidiLine, read_line
from melisma.inference.request import Request
from melisma.music.harmony import Interval
from melisma.music.keys import CHROMATIC, Key
from melisma.music.tuning import Tuning, parse_key


@dataclass(frozen=True)
class Harmony:
    name: str
    line: Interval | MidiLine
    request: Request | None  # None is whoever sings the lead


@dataclass(frozen=True)
class Arrangement:
    settings: Settings
    lead: Request
    has_gaps: bool  # between its sections, which are the lead's; or else each lasts until the next
    sections: list[tuple[Label, Request]]
    retakes: list[tuple[Label, Request | None]]  # None is whoever has that stretch
    harmonies: list[Harmony]
    key: Key | None  # None finds it

    @classmethod
    def of(
        cls,
        settings: Settings,
        labels: list[Label],
        look_up: Callable[[Settings, str | None], Request],
        has_lead: bool,
    ) -> "Arrangement":
        """`look_up` finds the settings' own singer, or a named one. Unless it `has_lead`, a section names that."""
        unnamed = replace(settings, pitch=None)
        cast = functools.cache(lambda name: look_up(replace(unnamed, singer=None, reference=None), name))

        def singer_of(label: Label, usual: Request | None = None) -> Request:
            try:
                return (usual or cast(label.singer)).changed(label.settings)
            except MelismaError as error:
                raise MelismaError(f"Line {label.line} of {settings.sections}: {error}") from None

        sections = [(label, singer_of(label)) for label in labels if not label.settings]
        retakes = [(label, singer_of(label) if label.singer else None) for label in labels if label.settings]
        harmonies = []
        for part, is_file, singer in map(split_harmony, settings.harmony):
            line = read_line(part, HARMONY) if is_file else Interval.parse(part)
            harmonies.append(Harmony(part, line, cast(singer) if singer else None))
        first = next((label.singer for label, request in [*sections, *retakes] if request), None)
        lead = look_up(settings, None if has_lead else first)
        for label, request in retakes:
            singer_of(label, request or lead)  # so that a mistake is found now
        return cls(settings, lead, has_lead, sections, retakes, harmonies, _key(settings, lead.tuning))

    def with_shift(self, semitones: float) -> "Arrangement":
        return replace(self, settings=replace(self.settings, shift=semitones))

    def check_fit(self, source: Source) -> None:
        if labels := [label for label, _ in [*self.sections, *self.retakes]]:
            check_fit(labels, str(self.settings.sections), scan_audio(source).seconds)

    def turns(self, frames: int, frame_rate: float) -> dict[Request, np.ndarray]:
        """For each singer of the lead, in the order in which they come in, whether each frame is theirs."""
        named = (each for _, each in self.sections)
        same = {each.singer.name: each for each in [self.lead] if each.shares is not None}
        cast = [self.lead, *(same.get(e.singer.name, e) if e.model is self.lead.model else e for e in named)]
        turn = np.zeros(frames, int)
        starts = [*(label.start for label, _ in self.sections), np.inf]
        for (label, _), request, after in zip(self.sections, cast[1:], starts[1:], strict=True):
            stop = label.stop if self.has_gaps and after - label.stop > OVERLAP_SECONDS else after
            turn[frames_between(label.start, stop, frames, frame_rate)] = cast.index(request)
        return {cast[index]: turn == index for index in dict.fromkeys(turn.tolist())}


def frames_between(start: float, stop: float, frames: int, frame_rate: float) -> slice:
    """Of a song's `frames`, those whose middle lies between two times."""
    return slice(*(math.ceil(min(seconds * frame_rate - 0.5, frames)) for seconds in (start, stop)))


def part_names(settings: Settings) -> list[str]:
    """As in their files' names."""
    counts = {"harmony": len(settings.harmony), "double": settings.double}
    return [f"{kind}-{number + 1}" for kind, count in counts.items() for number in range(count)]


def _key(settings: Settings, tuning: Tuning | None) -> Key | None:
    if (key := parse_key(settings.key)) == CHROMATIC:
        raise MelismaError(
            "A song's key is one like A-minor, or auto. For the nearest semitones, use --tune chromatic."
        )
    return key or (tuning.key if tuning and tuning.key != CHROMATIC else None)

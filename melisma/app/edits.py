"""The takes of a result's phrases, and which of them are kept. They lie in the result's folder."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from melisma.app.songs import FORMAT, read_record
from melisma.errors import MelismaError
from melisma.formats.labels import Label
from melisma.io.text import write_json

FILE_NAME, CLIPS = "edits.json", "takes"
LEAST_SECONDS = 0.1  # of a retake, and of what a later one leaves of it
CLIP_MARGIN_SECONDS = 0.2
MOST_UNDONE = 100
PAUSE_SECONDS, PHRASE_SECONDS, EDGE_SECONDS = (
    0.3,
    9.0,
    0.15,
)  # that ends a phrase, its longest, and what it has to spare

Span = tuple[float, float]


@dataclass(frozen=True)
class Weights:
    voice: str  # its key in the library
    digest: str


@dataclass(frozen=True)
class Take:
    """A phrase's first take is how it was. That has no settings, and the negative of the next one's number."""

    number: int
    span: Span
    words: str = ""
    singer: str = ""  # these two are its label's
    settings: dict[str, Any] = field(default_factory=dict)
    guest: Weights | None = None  # if another voice sings it

    @property
    def clip_start(self) -> float:
        return max(self.span[0] - CLIP_MARGIN_SECONDS, 0)

    def clip(self, track: str) -> str:
        """Within the result: the lead or the mix around this phrase, as it is with this take."""
        return f"{CLIPS}/{self.number} {track}.flac"


@dataclass(frozen=True)
class Edits:
    weights: Weights  # that the result was sung with
    shift: str | float  # as it was given to the conversion
    takes: list[Take] = field(default_factory=list)
    kept: list[int] = field(default_factory=list)  # each lies over those before it
    history: list[list[int]] = field(default_factory=list)  # what was kept before each change
    made: int = 0

    @classmethod
    def read(cls, result: Path) -> "Edits | None":
        """A result of an earlier release has none, and does not know what it was made from."""
        return read_record(cls, result / FILE_NAME) if (result / FILE_NAME).is_file() else None

    def save(self, result: Path) -> None:
        write_json(result / FILE_NAME, FORMAT.stamped(asdict(self)))

    @property
    def phrases(self) -> dict[Span, list[Take]]:
        in_order = sorted(self.takes, key=lambda take: (take.span, take.number))
        return {span: list(takes) for span, takes in itertools.groupby(in_order, lambda take: take.span)}

    @property
    def kept_takes(self) -> list[Take]:
        return [self.take(number) for number in self.kept]

    def take(self, number: int) -> Take:
        if not (found := [take for take in self.takes if take.number == number]):
            raise MelismaError("That take is no longer here.")
        return found[0]

    def is_kept(self, take: Take) -> bool:
        return take.number in self.kept if take.settings else all(each.span != take.span for each in self.kept_takes)

    def adding(self, take: Take) -> "Edits":
        """A new take is kept."""
        first = [] if take.span in self.phrases else [Take(-take.number, take.span)]
        return replace(self, takes=[*self.takes, *first, take], made=take.number).keeping(take.number)

    def keeping(self, number: int) -> "Edits":
        take = self.take(number)
        kept = [each.number for each in self.kept_takes if each.span != take.span] + [number] * bool(take.settings)
        return (
            replace(self, kept=kept, history=[*self.history, self.kept][-MOST_UNDONE:]) if kept != self.kept else self
        )

    def undone(self) -> "Edits":
        if not self.history:
            raise MelismaError("There is nothing to undo.")
        return replace(self, kept=self.history[-1], history=self.history[:-1])

    def without_spare_takes(self, span: Span) -> "Edits":
        """Of one phrase. It can always go back to how it was."""
        own = self.phrases.get(span, [])
        is_edited = any(take.number in self.kept for take in own)
        gone = {take.number for take in own if take.number not in self.kept and (take.settings or not is_edited)}
        states = ([number for number in state if number not in gone] for state in [*self.history, self.kept])
        history = [state for state, _ in itertools.groupby(states)][:-1]
        return replace(self, takes=[take for take in self.takes if take.number not in gone], history=history)

    def labels(self, typed: Sequence[Label], seconds: float) -> list[Label]:
        """The kept takes over the sections that were `typed`. Retakes may not overlap, so each cuts those below it."""
        retakes = [label._replace(stop=min(label.stop, seconds)) for label in typed if label.settings]
        for take in self.kept_takes:
            start, stop = take.span
            before = [each._replace(stop=min(each.stop, start)) for each in retakes]
            after = [each._replace(start=max(each.start, stop)) for each in retakes]
            retakes = [each for each in [*before, *after] if round(each.stop - each.start, 3) >= LEAST_SECONDS]
            retakes.append(Label(start, stop, take.singer, 0, take.settings))
        return sorted([*(label for label in typed if not label.settings), *retakes], key=lambda label: label.start)


def phrases_of(notes: Sequence[tuple[float, float, int]], seconds: float) -> list[Span]:
    """From a lead's notes, in tenths of a second. A long one is cut where its singer pauses longest."""
    gaps = [after[0] - note[1] for note, after in itertools.pairwise(notes)]

    def cut(first: int, last: int) -> list[tuple[int, int]]:
        inner = range(first, last)
        if not inner or (notes[last][1] - notes[first][0] <= PHRASE_SECONDS and max(gaps[first:last]) < PAUSE_SECONDS):
            return [(first, last)]
        widest = max(inner, key=lambda n: (round(min(gaps[n], PAUSE_SECONDS), 1), min(n - first, last - n)))
        return cut(first, widest) + cut(widest + 1, last)

    spare = [EDGE_SECONDS, *(min(gap / 2, EDGE_SECONDS) for gap in gaps), EDGE_SECONDS]
    ends = [(notes[a][0] - spare[a], notes[b][1] + spare[b + 1]) for a, b in (cut(0, len(notes) - 1) if notes else ())]
    spans = [(round(max(start, 0.0), 1), round(min(stop, seconds), 1)) for start, stop in ends]
    return [(start, stop) for start, stop in spans if stop - start >= 2 * EDGE_SECONDS]

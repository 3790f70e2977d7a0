"""What the app knows of one open page's Songs tab."""

from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from melisma.app.songs import Song

Values = dict[str, Any]  # by the controls' names, with files as paths


@dataclass
class Visit:
    """An event that waited for a conversion has the controls as they were before it. This is always up to date."""

    shown: list[str] = field(default_factory=list)  # the song, and then its batch
    # The controls as they were when it left each song. A song itself keeps only what was sung.
    left: dict[str, Values] = field(default_factory=dict)
    refused: dict[str, Values] = field(default_factory=dict)
    wishes: deque[Any] = field(default_factory=deque)  # that wait for their turn
    jobs: int = 0  # of its own, that are waiting or under way
    seen: dict[str, object] = field(default_factory=dict)  # of what other pages may change

    def leave(self, key: str, values: Values) -> None:
        self.left[key] = {} if values == self.refused.get(key) else values

    def draft_of(self, song: Song) -> Values:
        draft = self.left.get(song.folder.name, {})
        is_whole = all(each.exists() for each in draft.values() if isinstance(each, Path))  # uploads expire
        return draft if draft and is_whole else song.settings()

    def is_new(self, name: str, value: object) -> bool:
        """Whether it differs from what the page last got under that name, which it now is."""
        before, self.seen[name] = self.seen.get(name), value
        return before != value

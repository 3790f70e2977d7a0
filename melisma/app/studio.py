"""What the page's tabs share."""

import hashlib
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gradio as gr

from melisma.app import messages
from melisma.app.converter import Limits
from melisma.app.entries import Member
from melisma.app.library import Library
from melisma.app.media import Media
from melisma.app.songs import Shelf, Song
from melisma.app.views import Views
from melisma.inference.groundwork import Groundwork
from melisma.io.atomic import atomic
from melisma.io.paths import remove

# In `runs`, and hidden, so that training on the studio's folder never takes them for recordings.
SONGS, WAITING = ".songs", ".takes"
KEPT_GROUNDWORKS = 4
# Settings of events.
PRIVATE: dict[str, Any] = {"api_visibility": "private"}
QUIET = PRIVATE | {"show_progress": "hidden"}
QUEUED: dict[str, Any] = {"concurrency_limit": 1, "concurrency_id": "convert"}
# What shows a voice takes turns with what changes one, so the page never gets a half-made or an outdated state.
IN_TURN = QUIET | {"concurrency_limit": 1, "concurrency_id": "voices"}

Updates = dict[Any, Any]  # by component


@dataclass
class Activity:
    """A conversion, as other pages of the same songs see it."""

    cancelled: Path  # it stops once this file exists
    share: float = 0.0
    words: str = "Converting"
    status: str | None = None  # HTML, once it is over
    key: str = field(default_factory=secrets.token_hex)


class Studio:
    def __init__(self, library: Library, limits: Limits, scratch: Path, media: Media, can_manage: bool) -> None:
        """`scratch` holds the uploads, and goes when the app stops."""
        self.library, self.limits, self.scratch, self.can_manage = library, limits, scratch, can_manage
        self._kept = library.root / "runs" if library.root and library.is_private and can_manage else None
        self._homes = [scratch, *filter(None, [library.root])]
        self.views = Views(media, scratch, self.cast, *self._homes)
        self.activity: Activity | None = None  # the last, if the songs are kept
        self.changes = 0  # to the songs and their results
        self._groundworks: dict[tuple[Path, str], Groundwork] = {}
        for song in Shelf(self._kept / SONGS).songs().values() if self._kept else ():
            library.remembered.add(song.settings().get("voice", ""))
            song.recover_results()

    @property
    def keeps_songs(self) -> bool:
        return self._kept is not None

    def groundwork(self, song: Song, inputs: str) -> Groundwork:
        """Those of the last results are kept, so that a retake of them is quick."""
        found = self._groundworks.pop(key := (song.folder, inputs), None) or Groundwork(self.scratch, is_reused=True)
        self._groundworks = dict([*self._groundworks.items(), (key, found)][-KEPT_GROUNDWORKS:])
        return found

    def cast(self, key: str) -> dict[str, Member]:
        """Who else may sing a phrase of that voice's. Labels name other voices by their paths, so not for visitors."""
        return self.library.cast(key, with_guests=self.keeps_songs)

    def visit(self, request: gr.Request) -> Path:
        """The folder of one open page, whose name another visitor cannot guess."""
        return self.scratch / self.views.media.token(f"visit {request.session_hash}")

    def shelf(self, request: gr.Request) -> Shelf:
        return Shelf((self._kept or self.visit(request)) / SONGS)

    def waiting_room(self, key: str, request: gr.Request) -> Path:
        """For the takes that wait to be trained into the voice of that key."""
        name = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:16]
        return (self._kept or self.visit(request)) / WAITING / name

    def as_upload(self, file: Path) -> str:
        """A file where the page's boxes can show it. A kept one is copied, and its folder is named by its bytes."""
        if file.parent.parent == self.scratch:
            return str(file)
        if not (copy := self.scratch / self.views.media.token(str(file)) / file.name).exists():
            with atomic(copy) as scratch:
                shutil.copyfile(file, scratch)
        return str(copy)

    def leave(self, request: gr.Request) -> None:
        remove(visit := self.visit(request))
        self._groundworks = {key: each for key, each in self._groundworks.items() if not key[0].is_relative_to(visit)}

    def sentence(self, error: Exception) -> str:
        return messages.sentence(error, *self._homes)

    def warning(self, error: Exception) -> str:
        return messages.warning(self.sentence(error))


def step(number: int, title: str) -> None:
    gr.HTML(f'<h2 class="step"><span aria-hidden="true">{number}</span>{title}</h2>')

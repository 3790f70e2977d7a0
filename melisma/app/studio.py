"""What the page's tabs share."""

from pathlib import Path
from typing import Any

import gradio as gr

from melisma.app import messages
from melisma.app.converter import Limits
from melisma.app.library import Library
from melisma.app.media import Media
from melisma.app.songs import Shelf
from melisma.app.views import Views
from melisma.io.paths import remove

SONGS = "runs/.songs"  # hidden, so that training on the studio's folder never takes them for recordings
# Settings of events.
PRIVATE: dict[str, Any] = {"api_visibility": "private"}
QUIET = PRIVATE | {"show_progress": "hidden"}
QUEUED: dict[str, Any] = {"concurrency_limit": 1, "concurrency_id": "convert"}
# What shows a voice takes turns with what changes one, so the page never gets a half-made or an outdated state.
IN_TURN = QUIET | {"concurrency_limit": 1, "concurrency_id": "voices"}

Updates = dict[Any, Any]  # by component


class Studio:
    def __init__(self, library: Library, limits: Limits, scratch: Path, media: Media, can_manage: bool) -> None:
        """`scratch` holds the uploads, and goes when the app stops."""
        self.library, self.limits, self.scratch, self.can_manage = library, limits, scratch, can_manage
        self._songs = library.root / SONGS if library.root and library.is_private and can_manage else None
        self._homes = [scratch, *filter(None, [library.root])]
        self.views = Views(media, *self._homes)

    @property
    def keeps_songs(self) -> bool:
        return self._songs is not None

    def visit(self, request: gr.Request) -> Path:
        """The folder of one open page, whose name another visitor cannot guess."""
        return self.scratch / self.views.media.token(f"visit {request.session_hash}")

    def shelf(self, request: gr.Request) -> Shelf:
        return Shelf(self._songs or self.visit(request) / "songs")

    def leave(self, request: gr.Request) -> None:
        remove(self.visit(request))

    def sentence(self, error: Exception) -> str:
        return messages.sentence(error, *self._homes)

    def warning(self, error: Exception) -> str:
        return messages.warning(self.sentence(error))


def step(number: int, title: str) -> None:
    gr.HTML(f'<h2 class="step"><span aria-hidden="true">{number}</span>{title}</h2>')

"""Serving the files that the page shows, and no others, under addresses that cannot be guessed."""

import contextlib
import hmac
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from melisma.errors import MelismaError

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

ROUTE = "media/"
RUNNING = f"{ROUTE}running"  # by whose answer a page can tell that the app was restarted
HEADERS = {"Cache-Control": "private, no-cache", "Content-Security-Policy": "sandbox"}


class Media:
    def __init__(self) -> None:
        self._secret, self._files = secrets.token_bytes(), dict[str, Callable[[], Path]]()

    def token(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(errors="backslashreplace"), "sha256").hexdigest()[:40]

    def url(self, file: Path) -> str:
        """Relative to the page, which a proxy may have moved. It changes when the file does."""
        return self.url_on_demand(version_of(file), lambda: file)

    def url_on_demand(self, name: str, make: Callable[[], Path]) -> str:
        self._files[address := ROUTE + self.token(name)] = make
        return address

    def served(self, app: "ASGIApp") -> "ASGIApp":
        """ASGI middleware."""
        from starlette.concurrency import run_in_threadpool
        from starlette.responses import FileResponse, PlainTextResponse

        async def serve(scope: "Scope", receive: "Receive", send: "Send") -> None:
            if scope["type"] != "http" or not scope["path"].startswith(f"/{ROUTE}"):
                return await app(scope, receive, send)
            if scope["path"] == f"/{RUNNING}":
                return await PlainTextResponse(self.token(RUNNING), headers=HEADERS)(scope, receive, send)
            if file := await run_in_threadpool(self._file, scope["path"][1:]):
                return await FileResponse(file, headers=HEADERS)(scope, receive, send)
            return await PlainTextResponse("That file is no longer here.", 404)(scope, receive, send)

        return serve

    def _file(self, address: str) -> Path | None:
        with contextlib.suppress(MelismaError, OSError):
            if address in self._files and (file := self._files[address]()).is_file():
                return file
        return None


def version_of(file: Path) -> str:
    return f"{file} {file.stat().st_mtime_ns if file.exists() else 0}"

"""Serving the files that the page shows, and no others, under addresses that cannot be guessed."""

import hmac
import secrets
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

ROUTE = "media/"
HEADERS = {"Cache-Control": "private, no-cache", "Content-Security-Policy": "sandbox"}


class Media:
    def __init__(self) -> None:
        self._secret, self._files = secrets.token_bytes(), dict[str, Path]()

    def token(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(errors="backslashreplace"), "sha256").hexdigest()[:40]

    def url(self, file: Path) -> str:
        """Relative to the page, which a proxy may have moved."""
        self._files[address := ROUTE + self.token(str(file))] = file
        return address

    def served(self, app: "ASGIApp") -> "ASGIApp":
        """ASGI middleware."""
        from starlette.responses import FileResponse, PlainTextResponse

        async def serve(scope: "Scope", receive: "Receive", send: "Send") -> None:
            if scope["type"] != "http" or not scope["path"].startswith(f"/{ROUTE}"):
                return await app(scope, receive, send)
            if (file := self._files.get(scope["path"][1:])) and file.is_file():
                return await FileResponse(file, headers=HEADERS)(scope, receive, send)
            return await PlainTextResponse("That file is no longer here.", 404)(scope, receive, send)

        return serve

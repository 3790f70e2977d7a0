"""The names that the studio answers to.

A web page can point its own name at this machine, and then read whatever the studio gives to that name.
"""

import ipaddress
from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from melisma.errors import MelismaError

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK = ("localhost", "127.0.0.1", "::1")
REFUSAL = "This studio does not answer to that name. To use it, start the studio with --allow-host NAME."


def is_loopback(host: str) -> bool:
    return host == "localhost" or bool((address := _address(host)) and address.is_loopback)


def host_name(text: str) -> str:
    """Of a name, a name with a port, or a URL; in lower case, and as a browser would send it."""
    if address := _address(text):
        return str(address)
    try:
        if name := urlsplit(text if "://" in text else f"//{text}").hostname:
            return name.removesuffix(".").encode("idna").decode()
    except ValueError:
        pass
    raise MelismaError(f"{text!r} is not a host's name. Give one such as studio.example.org.")


class KnownHostsOnly:
    """ASGI middleware. Starlette's own cannot admit any plain address, which a studio that listens on all needs."""

    def __init__(self, app: "ASGIApp", listening_on: str, names: Iterable[str]) -> None:
        address = _address(listening_on)
        self.app, self.takes_addresses = app, bool(address and address.is_unspecified)
        own = LOOPBACK if self.takes_addresses or is_loopback(listening_on) else ()
        self.names = {host_name(name) for name in (listening_on, *own, *names)}

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        from starlette.responses import PlainTextResponse

        is_known = scope["type"] == "lifespan" or self._is_known(dict(scope["headers"]).get(b"host", b""))
        await (self.app if is_known else PlainTextResponse(REFUSAL, 400))(scope, receive, send)

    def _is_known(self, header: bytes) -> bool:
        try:
            name = host_name(header.decode("latin-1"))
        except MelismaError:
            return False
        return name in self.names or (self.takes_addresses and _address(name) is not None)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None

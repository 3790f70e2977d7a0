"""A web page for making voices and converting with them, and through it an API. It needs the `app` extra."""

from melisma.app.converter import Limits
from melisma.app.server import serve

__all__ = ["Limits", "serve"]

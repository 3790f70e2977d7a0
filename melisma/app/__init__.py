"""A web page, and through it an API, for converting uploads with one voice. It needs the `app` extra."""

from melisma.app.converter import Limits
from melisma.app.server import serve

__all__ = ["Limits", "serve"]

"""Melisma: learn a singer's voice from recordings, and sing any other recording in it."""

from typing import TYPE_CHECKING, Any

from melisma.errors import MelismaError
from melisma.io.openmp import limit_spinning

if TYPE_CHECKING:
    from melisma.inference.voice import Voice

__all__ = ["MelismaError", "Voice"]
__version__ = "0.4.0"

limit_spinning()


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    """Import `Voice`, and torch with it, only when it is asked for."""
    if name == "Voice":
        from melisma.inference.voice import Voice

        return Voice
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Melisma: learn a singer's voice from recordings, and sing any other recording in it."""

from typing import TYPE_CHECKING, Any

from melisma.errors import MelismaError

if TYPE_CHECKING:
    from melisma.inference.voice import Voice

__all__ = ["MelismaError", "Voice"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Import `Voice`, and torch with it, only when it is asked for."""
    if name == "Voice":
        from melisma.inference.voice import Voice

        return Voice
    raise AttributeError(f"module 'melisma' has no attribute {name!r}")

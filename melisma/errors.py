"""Faults that the user can mend. The command line shows them without a traceback."""

import importlib.util


class MelismaError(Exception):
    """The message names the cause and the remedy."""


class AudioError(MelismaError):
    """One recording cannot be used; `reason` says why without naming it."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"Cannot use {name}: {reason}.")
        self.name, self.reason = name, reason


class DownloadError(MelismaError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(
            f"{name} is not a folder here, and could not be downloaded ({reason}).\n"
            "Check the name and the connection, or download it elsewhere and give its folder."
        )
        self.name, self.reason = name, reason


class NotUnicodeError(MelismaError):
    """A text file is in a legacy code page."""


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__


def require_extra(module: str, extra: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise MelismaError(f'{purpose} needs {module}. In the Melisma folder, run: pip install ".[{extra}]"')

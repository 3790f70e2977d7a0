"""What the user sees on the terminal: log lines and progress bars that do not trample each other."""

import logging
import os
import re
import sys
from typing import IO, Any, NamedTuple, TextIO

from tqdm import tqdm

log = logging.getLogger("melisma")

# Terminal escapes and undecodable bytes, both of which a file name may hold.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Notice(NamedTuple):
    """A warning that is returned as well as logged."""

    kind: str  # such as a `Problem`'s
    text: str


def warn(kind: str, text: str) -> Notice:
    log.warning(text)
    return Notice(kind, text)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        serious = record.levelno >= logging.WARNING
        line = printable((f"{record.levelname.capitalize()}: " if serious else "") + record.getMessage())
        show(line, sys.stderr if serious else sys.stdout)


def show(text: str, stream: TextIO | None) -> None:
    """Print a line. Work goes on when nobody reads any more, as after `| head`."""
    if stream is None or stream.closed:
        return
    encoding = stream.encoding or "utf-8"
    try:
        tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
        stream.flush()
    except BrokenPipeError:
        discard_output(stream)


def discard_output(stream: IO[Any]) -> None:
    """From now on. Python would otherwise fail to flush it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def show_log(level: str = "info") -> None:
    """Send the package's log to the terminal, from `level` up."""
    handler = _Terminal(level.upper())
    log.handlers = [other for other in log.handlers if not isinstance(other, _Terminal)] + [handler]
    log.setLevel(logging.DEBUG)
    log.propagate = False


def progress_bar(title: str, *, shown: bool = True) -> "tqdm[Any]":
    """A bar from 0 to 1 with the time remaining, drawn only on a terminal."""
    return tqdm(
        total=1.0,
        desc=printable(title),
        bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left",
        disable=None if shown else True,
        leave=False,
    )


def advance(bar: "tqdm[Any]", share: float) -> None:
    bar.update(min(share, 1.0) - bar.n)


def counted(amount: float, noun: str) -> str:
    """As in "1 take" and "2.5 minutes"."""
    return f"{amount:.10g} {noun}{'s' * (amount != 1)}"


def duration_text(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

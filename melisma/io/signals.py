"""Being asked to stop, so that a command clears up first."""

import _thread
import os
import signal
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

# Names a file whose appearance counts as SIGTERM. On Windows that signal from outside kills, with no chance to save.
STOP_FILE = "MELISMA_STOP_FILE"
POLL_SECONDS = 0.2
ENDINGS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Terminated(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


@contextmanager
def termination_raised() -> Iterator[None]:
    """SIGTERM and a hang-up unwind the stack, as Ctrl-C does. One that is ignored or handled already stays so."""

    def terminated(number: int) -> Terminated:
        weakref.finalize(error := Terminated(number), is_due.set)
        return error

    def stop(number: int, frame: FrameType | None) -> None:
        raise terminated(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [each for each in ENDINGS if is_main and signal.getsignal(each) == signal.SIG_DFL]
    done, is_due = threading.Event(), threading.Event()
    for number in numbers:
        signal.signal(number, stop)
    if file := os.environ.get(STOP_FILE):
        threading.Thread(target=_watch, args=[Path(file), done, is_due], daemon=True).start()
    try:
        yield
    finally:
        done.set()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _watch(file: Path, done: threading.Event, is_due: threading.Event) -> None:
    """Some libraries swallow any exception while they are imported. So it asks again once its last one is gone."""
    is_due.set()
    while not done.wait(POLL_SECONDS):
        if is_due.is_set() and file.exists():
            is_due.clear()
            _thread.interrupt_main(signal.SIGTERM)

"""Telling a run's folder, in which Melisma replaces its own files freely, from a folder of the user's."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from melisma.errors import MelismaError

RUN_MARK = ".melisma-run"
HEAD_BYTES = 256


def claim_run(folder: Path, names: Iterable[str]) -> None:
    """Mark a folder as a run, unless it is not one yet and already holds any of the `names` that a run writes."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise MelismaError(f"{folder} is not a folder. Choose another --out.")
    if not is_run(folder) and (taken := [name for name in names if os.path.lexists(folder / name)]):
        raise MelismaError(f"{folder} is not a run, and its {taken[0]} would be lost. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RUN_MARK).write_text('{"format_version": 1}\n')


def is_run(folder: Path) -> bool:
    """A run marks itself. One without the mark is known by a checkpoint, or by two of its other files."""
    states = folder.glob("checkpoints/step-*/state.json")
    if (folder / RUN_MARK).is_file() or any(_begins_with(state, "progress") for state in states):
        return True
    has_config = _begins_with(folder / "config.json", "trainer")
    return has_config + (folder / ".lock").is_file() + (folder / "logs/process-0.log").is_file() >= 2


def _begins_with(file: Path, key: str) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as data:
        return re.match(rb'\{\s*"format_version": \d+,\s*"%b"' % key.encode(), data.read(HEAD_BYTES)) is not None

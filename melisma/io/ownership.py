"""The one rule on overwriting: under a name that Melisma chose, it replaces only what it made.

A name that the user typed for one output file is theirs to reuse. Every other name is checked here, before any work.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from melisma.errors import MelismaError

RUN_MARK = ".melisma-run"
HEAD_BYTES = 4096
# What lies near the start of each kind of file that Melisma writes, by its name or else by its extension.
SIGNATURES = {
    ".wav": rb"ISFT....Melisma",
    ".flac": rb"(?i)software=Melisma",
    **dict.fromkeys((".mp3", ".m4a", ".ogg"), rb"(?i)made with Melisma"),
    ".json": rb'\A\{\s*"format_version": \d+,\s*"preset"',
    "report.html": rb"default-src 'none'; img-src data:; media-src data:;.*<title>Evaluation",
    "metrics.json": rb'\A\{\s*"format_version": \d+,\s*"settings"',
    "files.csv": rb"\A\xef\xbb\xbfvoice,file,singer,shift,",
    "config.json": rb'\A\{\s*"format_version": \d+,\s*"trainer"',
    "state.json": rb'\A\{\s*"format_version": \d+,\s*"progress"',
}


def check_replaceable(paths: Iterable[Path], remedy: str) -> None:
    """Refuse to go on if any of these holds something that is not Melisma's."""
    if foreign := [path for path in paths if os.path.lexists(path) and not (_is_empty(path) or is_ours(path))]:
        more = f", as would {len(foreign) - 1} more" if foreign[1:] else ""
        raise MelismaError(f"{foreign[0]} was not made by Melisma, and would be lost{more}. {remedy}")


def claim_run(folder: Path, names: Iterable[str]) -> None:
    """Mark a folder as a run, unless it is not one yet and already holds any of the `names` that a run writes."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise MelismaError(f"{folder} is not a folder. Choose another --out.")
    if not is_run(folder) and (taken := [name for name in names if os.path.lexists(folder / name)]):
        raise MelismaError(f"{folder} is not a run, and its {taken[0]} would be lost. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RUN_MARK).write_text('{"format_version": 1}\n')


def is_ours(file: Path) -> bool:
    if not file.is_file() or not (signature := SIGNATURES.get(file.name) or SIGNATURES.get(file.suffix.lower())):
        return False
    with file.open("rb") as data:
        if file.suffix.lower() == ".m4a":  # which has its tags at the end
            data.seek(max(file.stat().st_size - HEAD_BYTES, 0))
        return re.search(signature, data.read(HEAD_BYTES), re.DOTALL) is not None


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size


def is_run(folder: Path) -> bool:
    """A run marks itself. One without the mark is known by a checkpoint, or by two of its other files."""
    if (folder / RUN_MARK).is_file() or any(map(is_ours, folder.glob("checkpoints/step-*/state.json"))):
        return True
    signs = [is_ours(folder / "config.json"), (folder / ".lock").is_file(), (folder / "logs/process-0.log").is_file()]
    return sum(signs) >= 2

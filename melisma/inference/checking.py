"""Checking files before they are converted or trained on."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from melisma.audio.folders import audio_files
from melisma.audio.meta import scan_audio
from melisma.audio.reading import open_audio
from melisma.errors import AudioError, MelismaError
from melisma.features.check import SEVERE, Problem, check_vocal

UNREADABLE = "unreadable"
NEXT_STEP = "Go on with melisma train or melisma convert."


def check(path: str | Path) -> dict[Path, list[Problem]]:
    """The problems of a file, or of each file in a folder."""
    if not (path := Path(path)).exists():
        raise MelismaError(f"There is no file or folder {path}. Check the path.")
    return {file: _check_file(file) for file in (audio_files(path) if path.is_dir() else [path])}


def _check_file(path: Path) -> list[Problem]:
    try:
        return check_vocal(scan_audio(open_audio(path)))
    except AudioError as error:
        return [Problem(UNREADABLE, error.reason, "Leave it out, or replace it")]


def check_lines(found: Mapping[Path, Sequence[Problem]], next_step: str = NEXT_STEP) -> Iterator[str]:
    """The verdict and the next thing to do, and then each problem."""
    bad = sum(any(each.kind in {*SEVERE, UNREADABLE} for each in problems) for problems in found.values())
    flawed, total = sum(map(bool, found.values())), len(found)
    if bad:
        yield f"Not ready: {'this' if total == 1 else f'{bad} of {total} files'} would convert badly. Mend that first."
    elif flawed:
        yield f"Usable, though {'it has' if total == 1 else f'{flawed} of {total} files have'} flaws. {next_step}"
    else:
        yield f"Ready: nothing wrong was found. {next_step}"
    for file, problems in found.items():
        yield from (f"  {file.name if total == 1 else file}: {problem}." for problem in problems)

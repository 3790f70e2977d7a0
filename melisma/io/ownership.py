"""The one rule on overwriting: unless told to, Melisma replaces only what it made and nobody has changed since.

It keeps a checksum of each output, outside the user's folders. A tag in the file would not do: editors keep tags, and
a CSV has none.
"""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import platformdirs

from melisma.errors import MelismaError, first_line
from melisma.io.atomic import put_in_place, recover
from melisma.io.console import log
from melisma.io.paths import file_digest, real_path
from melisma.io.runs import is_run
from melisma.io.staging import is_placeholder, staging, taking_turns

NAMED = "named-"  # before the checksum of an output whose name the user chose, and which so is nobody's leftover


def check_replaceable(paths: Iterable[Path], overwrite: bool = False, kind: str = "") -> None:
    """Refuse, before any work, to go on if one of these outputs would replace anything of the user's."""
    if not overwrite and (taken := [path for path in paths if not _is_free(path, kind)]):
        more = f" (and {len(taken) - 1} more)" if taken[1:] else ""
        raise MelismaError(
            f"{taken[0]}{more} was not made by Melisma here, or has been changed since, and would be lost.\n"
            "Choose another name, or add --overwrite."
        )


@contextmanager
def new_files(
    paths: Sequence[Path], overwrite: bool = False, leftovers: Iterable[Path] = ()
) -> Iterator[dict[Path, Path]]:
    """Yield the scratch name of each output. Written there in their order, they replace the earlier set as a whole.

    The first is the one that the user named. `leftovers` lie beside it, where the earlier set may have had more files.
    """
    folders = {path: real_path(path.parent) for path in paths}
    firsts = {folder: path for path, folder in reversed(folders.items())}
    with ExitStack() as stack:
        with writing(paths[0]):
            stages = {folder: stack.enter_context(staging(path)) for folder, path in firsts.items()}
        scratch = {path: stages[folder].new / path.name for path, folder in folders.items()}
        try:
            yield scratch
        except OSError as error:
            raise write_error(next((path for path in paths if not scratch[path].exists()), paths[0]), error) from None
        for path in paths:
            _remember(scratch[path], "", is_named=path == paths[0])
        with ExitStack() as turns:
            for folder in sorted(stages):
                turns.enter_context(taking_turns(folder))
            removed = [path.name for path in leftovers if _is_leftover(path, paths[0])]
            check_replaceable(paths, overwrite)  # something may have been put there meanwhile
            stages.pop(folders[paths[0]]).swap(removed)
            for stage in stages.values():
                stage.swap()
    for name in removed:
        log.info(f"Removed {paths[0].with_name(name)}, which belonged to the earlier {paths[0].name}.")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """The error of a full disk names no file, so this names the output that was being made."""
    try:
        yield
    except OSError as error:
        raise write_error(path, error) from None


def write_error(path: Path, error: Exception) -> MelismaError:
    return MelismaError(f"Cannot write {path} ({first_line(error)}). Check the permissions and the space on the disk.")


def _is_leftover(path: Path, output: Path) -> bool:
    """It warns of a file that only looks like one."""
    if not path.is_file():
        return False
    checksum, known = _marks(path, "")
    if checksum not in known:
        log.warning(f"{path} does not belong to the new {output.name}. It stays, since it is yours or was edited.")
    return checksum in known and NAMED + checksum not in known


def check_new_folder(path: Path, kind: str, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """As `check_replaceable`, for a folder that is written as a whole. Only one of the same `kind` is replaced."""
    home = real_path(path)
    if real_path(Path()).is_relative_to(home):
        raise MelismaError(f"{path} is the current folder, or holds it, and cannot be replaced. Name a new folder.")
    if held := [each for each in inputs if real_path(each).is_relative_to(home)]:
        raise MelismaError(f"{path} holds the input {held[0]}, which would be lost. Name another folder.")
    if path.is_file() or is_run(path):
        raise MelismaError(f"{path} already exists, as a {'file' if path.is_file() else 'run'}. Name another folder.")
    check_replaceable([home], overwrite, kind)


@contextmanager
def new_folder(path: Path, kind: str, overwrite: bool = False, stale: Collection[str] = ()) -> Iterator[Path]:
    """As `atomic`. To `overwrite` a folder is to replace the entries that are written and those that are `stale`."""
    recover(home := real_path(path))
    check_new_folder(path, kind, overwrite)
    with staging(home) as stage:
        (scratch := stage.root / "folder").mkdir()
        yield scratch
        _remember(scratch, kind)  # before the user's own files join it
        with taking_turns(home.parent):
            if not _is_free(home, kind):
                check_replaceable([home], overwrite, kind)  # something may have been put there meanwhile
                _copy_the_rest(home, scratch, stale)
            put_in_place(scratch, home)


def _copy_the_rest(old: Path, new: Path, stale: Collection[str]) -> None:
    replaced = {*stale, *(entry.name for entry in new.iterdir())}
    shutil.copytree(old, new, True, lambda at, _: replaced if at == str(old) else (), dirs_exist_ok=True)


def _is_free(path: Path, kind: str) -> bool:
    if not os.path.lexists(path) or is_placeholder(path):
        return True
    if not (path.is_dir() if kind else path.is_file()):
        return False
    if not (any(path.iterdir()) if kind else path.stat().st_size):
        return True
    checksum, known = _marks(path, kind)
    return checksum in known


def _marks(path: Path, kind: str) -> tuple[str, list[str]]:
    """Its checksum, and those of the outputs of its size. So a stranger of many gigabytes is never read."""
    if not os.access(known := _checksums_of_size(path), os.R_OK):
        return "", []
    return _checksum(path, kind), known.read_text().split()


def _remember(path: Path, kind: str, is_named: bool = False) -> None:
    try:
        (known := _checksums_of_size(path)).parent.mkdir(parents=True, exist_ok=True)
        checksum = _checksum(path, kind)
        with known.open("a") as checksums:
            checksums.write(f"{checksum} {NAMED}{checksum}\n" if is_named else f"{checksum}\n")
    except OSError as error:
        log.warning(f"Cannot keep the output's checksum ({first_line(error)}), so replacing it will take --overwrite.")


def _checksums_of_size(path: Path) -> Path:
    size = sum(file.lstat().st_size for file in _entries(path) if not file.is_dir())
    return platformdirs.user_state_path("melisma", appauthor=False) / "outputs" / str(size)


def _checksum(path: Path, kind: str) -> str:
    if not kind:
        return file_digest(path)
    listing = [(each.relative_to(path).as_posix(), each.is_file() and file_digest(each)) for each in _entries(path)]
    return hashlib.sha256(ascii([kind, listing]).encode()).hexdigest()


def _entries(path: Path) -> list[Path]:
    """Running an exported script leaves its bytecode behind, which is no change of the user's."""
    if not path.is_dir():
        return [real_path(path)]
    return sorted(each for each in path.rglob("*") if "__pycache__" not in each.relative_to(path).parts)

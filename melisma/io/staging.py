"""Replacing several files of one folder at a single stroke, however many writers there are and whenever they die.

The new files are made in a stage, which is a hidden folder beside them. To swap them in, each name first becomes a link
through the stage's `shown`, which leads to the old files. One rename turns `shown` to the new ones, and then each link
gives way to its file. On a disk without links, all the old files step aside before the first new one comes.
"""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from melisma.io.atomic import PARTIAL_SUFFIX, partials, rename, scratch_name
from melisma.io.paths import real_path, remove

OLD, NEW, SHOWN, IN_USE = "old", "new", "shown", "in-use.lock"  # within a stage
TURN = ".melisma.lock"  # in the outputs' folder, only while someone swaps


class Stage:
    def __init__(self, root: Path) -> None:
        self.root, self.new = root, root / NEW

    def swap(self, removed: Collection[str] = ()) -> None:
        """Put the files of `new` in place, and take the `removed` ones away. Call it within `taking_turns`."""
        names = [*(file.name for file in self.new.iterdir()), *removed]
        if len(names) == 1:
            return rename(self.new / names[0], self.root.parent / names[0])
        try:
            self._show(OLD)
            for name in names:
                self._step_aside(name)
            if not self._show(NEW):
                (self.root / SHOWN).touch()
        finally:
            self.settle()

    def settle(self) -> None:
        """Finish a swap that has turned to the new files, or undo one that has not."""
        shown = self.root / SHOWN
        side = NEW if shown.is_file() or real_path(shown).name == NEW else OLD
        for name in {file.name for each in (OLD, NEW) for file in self.root.glob(f"{each}/*")}:
            path, kept = self.root.parent / name, self.root / side / name
            is_link = path.is_symlink() and path.readlink().parts[0] == self.root.name
            if os.path.lexists(kept) and (is_link or not os.path.lexists(path)):
                rename(kept, path)
            elif is_link:
                path.unlink()
        remove(self.root / OLD)  # while `shown` still tells that its files are not to come back

    def is_abandoned(self) -> bool:
        """The operating system lets go of a lock when its process dies."""
        if not (self.root / IN_USE).exists():
            return True
        try:
            with FileLock(self.root / IN_USE, timeout=0):
                return True
        except Timeout:
            return False

    def _show(self, side: str) -> bool:
        if link := self._link_to(Path(side)):
            rename(link, self.root / SHOWN)
        return link is not None

    def _step_aside(self, name: str) -> None:
        path, kept = self.root.parent / name, self.root / OLD / name
        link = self._link_to(Path(self.root.name, SHOWN, name))
        if os.path.lexists(path) and not (link and _hard_link(path, kept)):
            rename(path, kept)
        if link:
            rename(link, path)

    def _link_to(self, target: Path) -> Path | None:
        """None where the disk has no links. Windows cannot replace one by another."""
        with suppress(OSError):
            if os.name == "posix":
                (self.root / "link").symlink_to(target)
                return self.root / "link"
        return None


@contextmanager
def staging(path: Path) -> Iterator[Stage]:
    """A stage beside `path`. Those that killed writers of `path` left are cleared away first, and no living one's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stage = Stage(scratch_name(path))
    in_use = FileLock(stage.root / IN_USE, timeout=0)
    try:
        with taking_turns(path.parent):
            for left in filter(Stage.is_abandoned, map(Stage, partials(path.parent, path.name))):
                left.settle()
                remove(left.root)
            for side in (OLD, NEW):
                (stage.root / side).mkdir(parents=True)
            in_use.acquire()
        yield stage
    finally:
        stage.settle()  # if that fails, the stage stays, with the files that it holds
        in_use.release()
        remove(stage.root)


@contextmanager
def taking_turns(folder: Path) -> Iterator[None]:
    with FileLock(folder / TURN):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it when it is let go
                (folder / TURN).unlink()


def is_placeholder(path: Path) -> bool:
    """Whether it is a link that a killed swap left, for a file which the set on show does not have."""
    return path.is_symlink() and not path.exists() and path.readlink().parts[0].endswith(PARTIAL_SUFFIX)


def _hard_link(file: Path, name: Path) -> bool:
    with suppress(OSError):
        os.link(file, name, follow_symlinks=False)
        return True
    return False

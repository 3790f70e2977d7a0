"""The run's cache. An entry is named after all that went into it, so a stale one is never read.

Runs that lie side by side share entries through hard links, so either run can be deleted or moved without the other.
"""

import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from melisma.io.atomic import atomic
from melisma.io.console import advance, progress_bar
from melisma.io.paths import file_digest, remove

VERSION = 8  # raise it when the same settings come to give other contents


@dataclass(frozen=True)
class CacheJob:
    entry: Path
    size: float  # in any unit, for the progress bar
    fill: Callable[[Path, Callable[[float], None]], None]  # writes into a folder, reporting its share done


class Cache:
    def __init__(self, folder: Path, show_progress: bool = True) -> None:
        self.folder, self.show_progress = folder, show_progress
        self._used: set[Path] = set()
        self._neighbours = sorted(folder.absolute().parent.parent.glob(f"*/{folder.name}"))

    def entry(self, kind: str, *ingredients: Any) -> Path:
        recipe = json.dumps([VERSION, *ingredients], sort_keys=True, default=vars)
        path = self.folder / kind / hashlib.sha256(recipe.encode()).hexdigest()[:24]
        self._used.add(path)
        return path

    def digest(self, file: Path) -> str:
        """Of a file's bytes, so that a moved or copied recording is still known. It is read again only if touched."""
        stat = file.stat()
        memo = self.entry("digests", str(file.resolve()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
        if not memo.exists():
            with atomic(memo) as scratch:
                scratch.write_text(file_digest(file))
        return memo.read_text()

    def make(self, title: str, jobs: Sequence[CacheJob], threads: int = 1) -> int:
        """Make the entries that are missing, and return how many this process made.

        Processes share the work through a lock on each entry. No collective is involved, so none can time out.
        """
        missing = list({job.entry: job for job in jobs if not (job.entry.is_dir() or self._borrow(job.entry))}.values())
        if not missing:
            return 0
        total, done, stopping = sum(job.size for job in missing) or 1, dict[Path, float](), threading.Event()

        def attempt(job: CacheJob, wait: bool) -> bool:
            def report(share: float) -> None:
                if stopping.is_set():
                    raise KeyboardInterrupt
                before, done[job.entry] = done.get(job.entry, 0.0), share
                advance(bar, bar.n + (share - before) * job.size / total)

            report(0)
            return _fill(job, wait, report)

        with progress_bar(title, shown=self.show_progress) as bar, ThreadPoolExecutor(threads) as pool:
            try:
                made = sum(pool.map(lambda job: attempt(job, wait=False), missing))
                # Wait for what others hold, and take over from one that died.
                return made + sum(attempt(job, wait=True) for job in missing if not job.entry.is_dir())
            finally:
                stopping.set()

    def _borrow(self, entry: Path) -> bool:
        """Whether a neighbouring run has this entry, which is then linked into this one."""
        for neighbour in self._neighbours:
            # It may have none, be pruning it, or lie on a file system without links.
            with suppress(OSError):
                if (theirs := neighbour / entry.relative_to(self.folder)).is_dir():
                    with _lock(entry):
                        if not entry.is_dir():
                            with atomic(entry) as scratch:
                                shutil.copytree(theirs, scratch, copy_function=os.link)
                    return True
        return False

    def prune(self) -> None:
        """Delete every entry that was not asked for."""
        for path in list(self.folder.glob("*/*")):
            if path not in self._used and path.parent.name in {"digests", "slices", "features", "transcripts", "locks"}:
                remove(path)


def has_seen(cache: Path, files: Sequence[Path]) -> bool:
    """Whether most of the recordings that a cache was made from are among `files`."""
    known = {memo.read_text() for memo in cache.glob("digests/[!.]*")}
    return len(known & {file_digest(file) for file in files if file.is_file()}) > len(known) / 2


def _lock(entry: Path, wait: bool = True) -> FileLock:
    (locks := entry.parent.parent / "locks").mkdir(parents=True, exist_ok=True)
    return FileLock(locks / entry.name, timeout=-1 if wait else 0)


def _fill(job: CacheJob, wait: bool, report: Callable[[float], None]) -> bool:
    try:
        with _lock(job.entry, wait):
            if needed := not job.entry.is_dir():
                with atomic(job.entry) as scratch:
                    scratch.mkdir()
                    job.fill(scratch, report)
    except Timeout:
        return False
    report(1)
    return needed

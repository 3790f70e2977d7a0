"""The run's folder: its lock, its text logs, and what must be kept in it."""

import json
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from melisma.config.loader import dump_config
from melisma.config.versions import CONFIG_FORMAT
from melisma.errors import MelismaError
from melisma.io.atomic import atomic, last_whole, remove_partials
from melisma.io.console import log, printable
from melisma.io.runs import claim_run
from melisma.io.tensors import save_tensors
from melisma.io.text import write_json
from melisma.training.optim import Weighted
from melisma.training.places import OVERRIDES, RUN_FILES
from melisma.training.resolution import Resolution

MAX_SKIPPED_FILES = 50


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class RunFolder:
    def __init__(self, path: Path, rank: int) -> None:
        self.path, self.rank = path, rank
        self._lock = FileLock(path / ".lock", timeout=0)
        self._handler: logging.Handler | None = None

    def lock(self, outputs: Sequence[str] = ()) -> None:
        """`outputs` are what the trainer writes here beside `RUN_FILES`.

        The operating system lets go of the lock when the process dies, however it dies.
        """
        claim_run(self.path, [*RUN_FILES, *outputs])
        try:
            self._lock.acquire()
        except Timeout:
            raise MelismaError(f"Another run is using {self.path} now. Stop it, or choose another --out.") from None
        (self.path / "logs").mkdir(exist_ok=True)
        for folder in (self.path, self.path / "logs", self.path / "skipped", *self.path.glob("samples/*")):
            remove_partials(folder)

    def open_log(self) -> None:
        if not (self.path / "logs").is_dir():
            raise MelismaError(f"Process {self.rank} cannot see {self.path}. Put the run on a disk that all share.")
        self._handler = logging.FileHandler(self.path / "logs" / f"process-{self.rank}.log", encoding="utf-8")
        self._handler.setFormatter(_PlainFormatter("%(asctime)s %(levelname)s %(message)s"))
        log.addHandler(self._handler)
        log.setLevel(logging.DEBUG)

    def write_settings(self, resolution: Resolution) -> None:
        if not resolution.earlier:
            write_json(self.path / OVERRIDES, CONFIG_FORMAT.stamped(resolution.overrides()))
        write_json(self.path / "config.json", dump_config(resolution.config))

    def check_no_result(self, name: str | None) -> None:
        """For a run with no checkpoint of its own, whose first save would replace an earlier result."""
        if name and any(last_whole(self.path / name).glob("[!.]*")):
            raise MelismaError(
                f"{self.path} has no checkpoint to go on from, and training afresh would replace its {name}.\n"
                f"Choose another --out, with --from {self.path} to build on that {name}."
            )

    def set_aside(self, name: str | None, step: int) -> None:
        """Copy a result that later ones can no longer be compared with."""
        if name and (self.path / name).is_dir() and not (kept := self.path / f"{name}-step-{step:08d}").exists():
            with atomic(kept) as scratch:
                shutil.copytree(self.path / name, scratch, symlinks=True)
            log.warning(f"The best {name} so far cannot be scored as this run now validates. A copy stays in {kept}.")

    def keep_skipped(self, step: int, reason: str, batches: Sequence[Weighted]) -> None:
        """Save this process's share of a skipped step, with its file names as metadata."""
        names = [name for batch in batches for name in batch.names]
        log.debug(f"This process's files in step {step}: {', '.join(sorted(set(names)))}")
        folder = self.path / "skipped"
        tensors = {f"{i}.{key}": value for i, batch in enumerate(batches) for key, value in batch.tensors().items()}
        metadata = {"reason": reason, "files": json.dumps(names)}
        save_tensors(folder / f"step-{step:08d}-process-{self.rank}.safetensors", tensors, metadata)
        for old in sorted(folder.glob(f"*-process-{self.rank}.safetensors"))[:-MAX_SKIPPED_FILES]:
            old.unlink()

    def close(self) -> None:
        if self._handler:
            log.removeHandler(self._handler)
            self._handler.close()
        self._lock.release()

"""The voices and trainings that a page offers. A visitor names them only by keys of these lists, never by a path."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from melisma.config.trees import Tree
from melisma.errors import MelismaError
from melisma.formats.archive import unpack_voice
from melisma.formats.voice import BASE_FOLDER, is_voice, locate_voice, read_voice_config
from melisma.inference.voice import Voice
from melisma.io.paths import real_path
from melisma.io.runs import is_run
from melisma.io.tensors import WEIGHTS
from melisma.training.jobs import SETTINGS, Job, is_training

REFERENCE = "a reference clip, with no training"
LOADED_VOICES, NAMED_SINGERS = 2, 3


class Library:
    def __init__(
        self,
        given: Mapping[str, Voice],
        root: Path | None = None,
        load: Callable[[Path], Voice] = Voice.load,
        is_private: bool = True,
    ) -> None:
        """With a `root`, it also has the voices in that folder and in its `runs`, and the base model.

        Unless it `is_private`, it has of those only the ones that were made or imported through it.
        """
        self._own: set[Path] | None = None if is_private else set()
        self.given, self.root, self._lock = given, root, threading.Lock()
        self._load = lru_cache(LOADED_VOICES)(lambda folder, changed: load(folder))

    def folders(self) -> dict[str, Path]:
        """By the names that the page shows."""
        found = {name: voice.folder for name, voice in self.given.items()}
        for place in filter(is_voice, self._offered()):
            with contextlib.suppress(MelismaError):  # one damaged voice must not hide the others
                folder = locate_voice(place)
                singers = [singer.name for singer in read_voice_config(folder).singers]
                if real_path(folder) not in map(real_path, found.values()):
                    more = " and others" * (len(singers) > NAMED_SINGERS)
                    found[f"{', '.join(singers[:NAMED_SINGERS])}{more} ({self._short(place)})"] = folder
        return found | ({REFERENCE: BASE_FOLDER} if self.root else {})

    def folder(self, name: str | None) -> Path:
        if name not in (folders := self.folders()):
            raise MelismaError("That voice is no longer here. Choose another, or reload the page.")
        return folders[name]

    def weights(self, name: str) -> Path:
        """As `folder`, or the checkpoint that the voice was named by."""
        return (self.given[name].checkpoint if name in self.given else None) or self.folder(name)

    def voice(self, name: str) -> Voice:
        """One that is still training is loaded again when its weights have changed."""
        if name in self.given:
            return self.given[name]
        return self._load(folder := self.folder(name), (folder / WEIGHTS).stat().st_mtime_ns)

    def add(self, archive: Path) -> str:
        """Import a voice, and return its name."""
        with self._lock:
            unpack_voice(archive, folder := self._new_place("imported"))
        return next(name for name, each in self.folders().items() if real_path(each) == real_path(folder))

    def jobs(self) -> dict[str, Job]:
        """The newest first."""
        runs = [place for place in self._offered() if (place / SETTINGS).is_file() and is_run(place)]
        runs.sort(key=lambda run: -(run / SETTINGS).stat().st_mtime)
        return {f"{Job(run).singer} ({self._short(run)})": Job(run) for run in runs}

    def train(self, recordings: Sequence[Path], settings: Tree) -> str:
        """Start a new job, and return its name."""
        with self._lock:
            self._check_idle()
            (job := Job.create(self._new_place("voice"), recordings, settings)).start()
        return next(name for name, each in self.jobs().items() if each.run == job.run)

    def resume(self, job: Job) -> None:
        with self._lock:
            self._check_idle()
            job.start()

    def _check_idle(self) -> None:
        if busy := next(filter(is_training, filter(is_run, self._places())), None):
            name = self._short(busy) if busy in self._offered() else "another"
            raise MelismaError(f"One voice trains at a time, and {name} is training. Wait, or stop it.")

    def _places(self) -> list[Path]:
        places = [*self.root.glob("runs/[!.]*"), *self.root.glob("[!.]*")] if self.root else []
        return sorted(place for place in places if os.access(place, os.R_OK | os.X_OK) and place.is_dir())

    def _offered(self) -> list[Path]:
        return [place for place in self._places() if self._own is None or place in self._own]

    def _new_place(self, kind: str) -> Path:
        assert self.root is not None
        place = next(path for n in itertools.count(1) if not os.path.lexists(path := self.root / f"runs/{kind}-{n}"))
        if self._own is not None:
            self._own.add(place)
        return place

    def _short(self, place: Path) -> str:
        assert self.root is not None
        return place.relative_to(self.root).as_posix()

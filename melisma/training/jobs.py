"""A training in a process of its own, which outlives whoever started it. All that is known of it lies in its run."""

import itertools
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil
from filelock import FileLock, Timeout

from melisma.audio.reading import AUDIO_SUFFIXES
from melisma.config import CardConfig
from melisma.config.loader import configure
from melisma.config.trees import Tree, merge
from melisma.config.versions import CONFIG_FORMAT
from melisma.errors import MelismaError
from melisma.formats.hub import BASE
from melisma.formats.title import FILE_NAME as TITLE
from melisma.formats.title import read_title, write_title
from melisma.formats.voice import is_voice, load_bundle, locate_voice
from melisma.io.atomic import atomic, rename
from melisma.io.endings import ENDING_FILE, Ending
from melisma.io.paths import real_path, remove
from melisma.io.runs import claim_run
from melisma.io.signals import STOP_FILE
from melisma.io.text import plain_file_name, read_json, write_json
from melisma.training.places import LEARNT, PROGRESS, RUN_FILES
from melisma.training.svc.heritage import FILE_NAME as HERITAGE
from melisma.training.svc.heritage import Heritage

SETTINGS, TAKES = "job.json", "takes"
PROCESS, CONSOLE, STOP, ENDING = "logs/process.json", "logs/console.log", "logs/stop", "logs/ending.json"
EARLIER = "earlier-voice"  # that the job goes on from. Those of the rounds before have a number after this name.
START = "start.json"  # names another voice to go on from, if that one has learnt from a take that is gone
# Someone is watching, so it reports, saves and previews often.
WATCHED = {
    "train": {"log_every": 5, "save_minutes": 0.5},
    "preview": {"every": 50, "clips": 1, "recognizer": None},
}

State = Literal["preparing", "training", "stopped", "crashed", "failed", "finished"]


@dataclass(frozen=True)
class JobStatus:
    state: State
    share_done: float = 0.0
    seconds_left: float | None = None
    error: str = ""
    preview: Path | None = None  # the newest


class Job:
    def __init__(self, run: Path) -> None:
        self.run = run.absolute()

    @classmethod
    def create(cls, run: Path, recordings: Sequence[Path], settings: Tree, start: Path | None = None) -> "Job":
        """The run gets its own copy of the recordings and of a voice to `start` from, so it can always be resumed."""
        configure(tree := merge(WATCHED, settings))
        with atomic(run) as scratch:
            claim_run(scratch, [])
            if start:
                (scratch / EARLIER).mkdir()
                (bundle := load_bundle(start)).copy_to(scratch / EARLIER)
                remove(scratch / EARLIER / TITLE)
                write_title(scratch, read_title(bundle.folder))
                Heritage.of_voice(scratch / EARLIER).save(scratch)
            cls(scratch)._add(recordings, scratch / TAKES)
            write_json(scratch / SETTINGS, CONFIG_FORMAT.stamped(tree))
        return cls(run)

    def extend(self, recordings: Sequence[Path], singer: str, settings: Tree) -> None:
        """Make ready to train on, with more recordings of a `singer`.

        A resumed run would keep its memory, and so not hear them all. So it starts anew from its voice as that is
        now, which can sing in the meantime. If a take was removed, it starts from the last voice that never heard it.
        """
        tree = merge(self._settings(), settings)
        folders = {name: folder for folder, name in self._folders().items()}
        if recordings and singer not in folders:
            folders[singer] = f"singer-{len(folders) + 1}"
            tree = merge(tree, {"data": {"singers": {folders[singer]: singer}}})
        configure(tree)
        if is_voice(self.run):
            self._keep_voice()
            tree["train"].pop("init_from", None)
        write_json(self.run / SETTINGS, CONFIG_FORMAT.stamped(tree))
        self._add(recordings, self.run / TAKES / folders.get(singer, ""))
        for name in {*RUN_FILES, LEARNT} - {"cache"}:
            remove(self.run / name)
        self._choose_start()

    def remove_take(self, name: str) -> None:
        if is_training(self.run):
            raise MelismaError("It is training. Stop it first.")
        if not (gone := [take for take in self.takes() if take.name == name]):
            raise MelismaError("That take is no longer here.")
        if is_voice(self.run) and not (self.run / LEARNT).is_file():
            self._write_takes(self.run / LEARNT)
        remove(gone[0])
        if not is_voice(self.run):  # Resume then begins the round anew
            self._choose_start()

    @property
    def remembers_removed(self) -> bool:
        """Whether its newest voice has learnt from a take that is gone."""
        newest = self.run if is_voice(self.run) else self.run / EARLIER
        return not _learnt(newest) <= {take.name for take in self.takes()}

    def _choose_start(self) -> None:
        present = {take.name for take in self.takes()}
        clean = [voice.name for voice in self.earlier_voices() if _learnt(voice) <= present]
        remove(self.run / START)
        if self.earlier_voices() and clean[-1:] != [EARLIER]:
            write_json(self.run / START, CONFIG_FORMAT.stamped({"from": clean[-1] if clean else BASE}))
        if not clean:
            remove(self.run / HERITAGE)

    def _write_takes(self, file: Path) -> None:
        write_json(file, CONFIG_FORMAT.stamped({"takes": [take.name for take in self.takes()]}))

    def earlier_voices(self) -> list[Path]:
        """The oldest first."""
        numbered = itertools.takewhile(Path.exists, (self.run / f"{EARLIER}-{n}" for n in itertools.count(1)))
        return list(filter(is_voice, [*numbered, self.run / EARLIER]))

    def restore(self, earlier: Path, run: Path) -> None:
        """Make a finished job in `run` of an earlier voice, with the takes that it had. This one stays as it is."""
        takes = [take for take in self.takes() if take.name in _learnt(earlier)]
        with atomic(run) as scratch:
            claim_run(scratch, [])
            shutil.copytree(earlier, scratch / "voice", ignore=shutil.ignore_patterns(LEARNT))
            for take in takes:
                (copy := scratch / take.relative_to(self.run)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(take, copy)
            if len(takes) < len(_learnt(earlier)):
                shutil.copyfile(earlier / LEARNT, scratch / LEARNT)
            (Heritage.of_run(self.run) if takes else Heritage.of_voice(earlier)).save(scratch)
            shutil.copyfile(self.run / SETTINGS, scratch / SETTINGS)
            write_json(scratch / PROGRESS, {"share_done": 1.0, "is_finished": True})

    def takes(self) -> dict[Path, str]:
        """With the singer of each, in the order in which they were added."""
        folders = self._folders().items() if self.is_studios else ()
        found = {file: singer for folder, singer in folders for file in (self.run / TAKES / folder).glob("[!.]*.*")}
        return dict(sorted(found.items(), key=lambda each: each[0].name))

    def _keep_voice(self) -> None:
        if (self.run / EARLIER).exists():
            rename(self.run / EARLIER, self.run / f"{EARLIER}-{len(list(self.run.glob(f'{EARLIER}-*'))) + 1}")
        with atomic(self.run / EARLIER) as scratch:
            shutil.copytree(locate_voice(self.run), scratch)
            if (self.run / LEARNT).is_file():
                shutil.copyfile(self.run / LEARNT, scratch / LEARNT)
            else:
                self._write_takes(scratch / LEARNT)

    def _add(self, recordings: Sequence[Path], folder: Path) -> None:
        (self.run / TAKES).mkdir(exist_ok=True)
        names = {take.name for take in self.takes()}.union(*map(_learnt, self.earlier_voices()))
        last = max((int(name[:3]) for name in names if name[:3].isdecimal()), default=0)  # a removed one's too
        for number, file in enumerate(recordings, last + 1):
            suffix = file.suffix if file.suffix.lower() in AUDIO_SUFFIXES else ".wav"  # its bytes tell its format
            with atomic(folder / f"{number:03} {plain_file_name(file.stem)}{suffix}") as scratch:
                shutil.copyfile(file, scratch)

    def _settings(self) -> Tree:
        return CONFIG_FORMAT.upgrade(read_json(self.run / SETTINGS))

    def _folders(self) -> dict[str, str]:
        """The singer of each folder of takes. The first singer's lie in `takes` itself."""
        return {"": self.singer} | self._settings().get("data", {}).get("singers", {})

    @property
    def is_studios(self) -> bool:
        """Or else its run was started from a terminal."""
        return (self.run / SETTINGS).is_file()

    @property
    def has_progress(self) -> bool:
        return (self.run / PROGRESS).is_file()

    @property
    def singer(self) -> str:
        return str(self._settings().get("data", {}).get("singer"))

    @property
    def terms(self) -> dict[str, str]:
        """For the card of the voice that it is to make."""
        return vars(CardConfig()) | self._settings().get("card", {})

    @property
    def separates(self) -> bool:
        """Whether its takes are full songs."""
        return self.is_studios and bool(self._settings().get("data", {}).get("separate"))

    def start(self) -> None:
        """Or resume."""
        arguments = ["train", self.run / TAKES, "--config", self.run / SETTINGS]
        start = read_json(self.run / START)["from"] if (self.run / START).is_file() else EARLIER
        if is_voice(self.run / start) and not is_voice(self.run):
            arguments += ["--from", self.run / start]
        arguments += ["--out", self.run]
        (self.run / "logs").mkdir(exist_ok=True)
        for name in (STOP, ENDING):
            remove(self.run / name)
        files = {STOP_FILE: str(self.run / STOP), ENDING_FILE: str(self.run / ENDING)}
        with (self.run / CONSOLE).open("wb") as console:
            process = psutil.Popen(
                [sys.executable, "-P", "-m", "melisma", *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=subprocess.STDOUT,
                env=os.environ | files | {"PYTHONIOENCODING": "utf-8"},
                **_detached(),
            )
        write_json(self.run / PROCESS, {"pid": process.pid})

    def stop(self) -> None:
        """It saves after the step that it is in."""
        if self.is_running:
            (self.run / STOP).touch()

    @property
    def is_running(self) -> bool:
        return self._process() is not None

    def status(self) -> JobStatus:
        is_running, path = self.is_running, self.run / PROGRESS
        progress = read_json(path) if path.is_file() else {}
        share, preview = progress.get("share_done", 0.0), max(self.run.glob("samples/*/*-generated.wav"), default=None)
        if is_running:
            is_under_way = bool(progress) and path.stat().st_mtime > (self.run / PROCESS).stat().st_mtime
            state: State = "training" if is_under_way else "preparing"
            return JobStatus(state, share, progress.get("seconds_left"), "", preview)
        if not self.is_studios and is_training(self.run):
            return JobStatus("training", share, progress.get("seconds_left"), "", preview)
        ending, was_stopped = Ending.read(self.run / ENDING), (self.run / STOP).exists()
        if ending and ending.kind == "failed" and not was_stopped:  # a library may turn a stop into an error
            return JobStatus("failed", share, None, ending.error, preview)
        has_crashed = (self.run / PROCESS).is_file() and not ending and not was_stopped
        state = "finished" if progress.get("is_finished") else "crashed" if has_crashed else "stopped"
        return JobStatus(state, share, None, "", preview)

    def _process(self) -> psutil.Process | None:
        """A process id is used again, so the process must also be training this run."""
        try:
            process = psutil.Process(read_json(self.run / PROCESS)["pid"])
            flag, run = process.cmdline()[-2:]
            return process if flag == "--out" and real_path(Path(run)) == real_path(self.run) else None
        except (FileNotFoundError, ValueError, psutil.Error):
            return None


def _learnt(voice: Path) -> set[str]:
    """The names of its takes. One that was brought in from elsewhere has none."""
    return set(read_json(voice / LEARNT)["takes"]) if (voice / LEARNT).is_file() else set()


def _detached() -> dict[str, Any]:
    """So that neither Ctrl-C in the studio's terminal nor closing it reaches the job. Windows has no sessions."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
    return {"start_new_session": True}


def is_training(run: Path) -> bool:
    """As a job, or from a terminal."""
    if Job(run).is_running:
        return True
    if (run / ".lock").is_file():
        try:
            with FileLock(run / ".lock", timeout=0):
                pass
        except Timeout:
            return True
    return False

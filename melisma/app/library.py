"""The voices that a page offers, made or in the making. A visitor names them only by keys, never by a path."""

import contextlib
import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from melisma.app.entries import Entry, Member
from melisma.config.trees import Tree
from melisma.errors import MelismaError
from melisma.formats.archive import unpack_voice
from melisma.formats.title import read_title, write_title
from melisma.formats.voice import BASE_FOLDER, is_voice, locate_voice, read_voice_config
from melisma.inference.voice import Voice
from melisma.io.paths import real_path, remove
from melisma.io.runs import is_run
from melisma.io.text import write_text
from melisma.training.jobs import EARLIER, SETTINGS, Job, is_training

LOADED_VOICES, NAMED_SINGERS = 2, 3
USED = "runs/.used"  # has an empty file for each name that a voice has had, so that no later voice takes it


class Library:
    REFERENCE = "reference"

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
        self.given = {f"named/{name}": each for name, each in given.items()}
        self.root, self.is_private = root, is_private
        self._own, self._lock = set[Path](), threading.Lock()
        self.remembered = set[str]()  # keys that no new voice may get, beside those of the voices that were here
        self._load = lru_cache(LOADED_VOICES)(lambda folder, changed: load(folder))

    def entries(self) -> dict[str, Entry]:
        found = [Entry(key, key.removeprefix("named/"), voice.folder) for key, voice in self.given.items()]
        named = {real_path(voice.folder) for voice in self.given.values()}
        for place in self._offered():
            with contextlib.suppress(MelismaError):  # one damaged voice must not hide the others
                if (entry := self._entry_at(place)) and not (entry.folder and real_path(entry.folder) in named):
                    found.append(entry)
        found += [Entry(self.REFERENCE, "A reference clip, with no training", BASE_FOLDER)] * bool(self.root)
        return {entry.key: entry for entry in found}

    def entry(self, key: str | None) -> Entry:
        if key not in (entries := self.entries()):
            raise MelismaError("That voice is no longer here. Choose another, or reload the page.")
        return entries[key]

    def singing(self) -> dict[str, Entry]:
        return {key: entry for key, entry in self.entries().items() if entry.folder}

    def cast(self, key: str, with_guests: bool) -> dict[str, Member]:
        """The singers of that voice, if it has several, and then those of the others. Their keys tell nothing."""
        members = []
        for entry in sorted(self.singing().values(), key=lambda each: each.key != key):
            if entry.key == key:
                members += [Member(entry, name, name) for name in entry.singers if entry.singers[1:]]
            elif with_guests and entry.folder and not entry.config().model.is_base:
                folder, names = str(entry.folder.absolute()), entry.singers
                members += [
                    Member(entry, f"{name} of {entry.title}", f"{folder}#{name}") for name in names if names[1:]
                ]
                members += [] if names[1:] else [Member(entry, entry.title, folder)]
        return {hashlib.sha256(ascii(each.name).encode()).hexdigest()[:16]: each for each in members}

    def in_training(self) -> Entry | None:
        return next((each for each in self.entries().values() if each.job and is_training(each.job.run)), None)

    def choices(self, with_states: bool = False) -> list[tuple[str, str]]:
        """Labels and keys. Voices of one title are told apart by their folders."""
        entries = (self.entries() if with_states else self.singing()).values()
        titles = [entry.title for entry in entries]
        return [
            (e.title + f" ({e.key})" * (titles.count(e.title) > 1) + (f" · {e.state()}" if with_states else ""), e.key)
            for e in entries
        ]

    def weights(self, key: str) -> Path:
        """Its folder, or the checkpoint that the voice was named by."""
        self.entry(key).config()
        return Path((self.given[key].checkpoint if key in self.given else None) or self.entry(key).folder or "")

    def voice(self, key: str) -> Voice:
        """One that is still training is loaded again when its weights have changed."""
        return self.given[key] if key in self.given else self._load(self.weights(key), self.entry(key).changed)

    def add(self, archive: Path) -> str:
        """Import a voice, and return its key."""
        with self._lock:
            unpack_voice(archive, place := self._new_place("imported"))
            return self._taken(place)

    def train(self, recordings: Sequence[Path], settings: Tree, start: Path | None = None) -> str:
        """Start a new job, and return its key."""
        with self._lock:
            self._check_idle()
            Job.create(place := self._new_place("voice"), recordings, settings, start).start()
            return self._taken(place)

    def train_on(self, key: str, recordings: Sequence[Path], singer: str | None, consent: str, settings: Tree) -> str:
        """With more takes of a `singer`. A voice that no studio made stays as it is, and the new one goes beside it.

        The card gains what the singer has agreed to for these takes.
        """
        entry = self.entry(key)
        if recordings and singer not in entry.singers:
            raise MelismaError("Choose whose takes they are.")
        singer = singer or entry.singers[0]
        if recordings and not consent and singer not in entry.takes.values():
            raise MelismaError("Say who sings in these takes, and what they have consented to.")
        card = entry.terms()
        if recordings and consent not in card["consent"]:
            card["consent"] = f"{card['consent'].rstrip('.')}. For later takes of {singer}: {consent}"
        settings = settings | {"card": card}
        if not (job := entry.job) or not job.is_studios:
            return self.train(recordings, settings | {"data": {"singer": singer}}, self.weights(key))
        with self._lock:
            self._check_idle()
            job.extend(recordings, singer, settings)
            job.start()
        return key

    def bring_back(self, key: str, number: int) -> str:
        """One of a voice's earlier voices, counted from 0, as a voice beside it. Returns that one's key."""
        entry = self.entry(key)
        if not entry.job or number not in range(len(entry.earlier_voices)):
            raise MelismaError("Choose one of its earlier voices.")
        with self._lock:
            entry.job.restore(entry.earlier_voices[number], place := self._new_place("voice"))
            return self.rename(self._taken(place), f"{entry.title}, round {number + 1}")

    def resume(self, key: str) -> str:
        if not (job := self.entry(key).job) or not job.is_studios:
            raise MelismaError("That training was started from a terminal. Run the same command there to go on.")
        with self._lock:
            self._check_idle()
            job.start()
        return key

    def remove_take(self, key: str, name: str) -> str:
        with self._lock:
            Job(self._place(key)).remove_take(name)
        return key

    def rename(self, key: str, title: str) -> str:
        if not title:
            raise MelismaError("Give it a name.")
        write_title(self._place(key), title)
        return key

    def remove(self, key: str, version: str) -> None:
        """Only as the `version` that the user was asked about."""
        with self._lock:
            if is_run(place := self._place(key)) and is_training(place):
                raise MelismaError("It is training. Stop it first.")
            if self.entry(key).version != version:
                raise MelismaError("Nothing was removed, since this voice has changed after you were asked.")
            self._taken(place)
            remove(place)

    def _place(self, key: str) -> Path:
        if not (place := self.entry(key).place):
            raise MelismaError("This voice is not the studio's to change.")
        return place

    def _entry_at(self, place: Path) -> Entry | None:
        is_job = (place / SETTINGS).is_file() and is_run(place)
        home = next(filter(is_voice, [place, *[place / EARLIER] * is_job]), None)
        if not (home or is_job):
            return None
        folder = locate_voice(home) if home else None
        singers = [each.name for each in read_voice_config(folder).singers] if folder else [Job(place).singer]
        usual = ", ".join(singers[:NAMED_SINGERS]) + " and others" * (len(singers) > NAMED_SINGERS)
        title = read_title(place)
        return Entry(self._key(place), title or usual, folder, place, title)

    def _check_idle(self) -> None:
        if busy := next(filter(is_training, filter(is_run, self._places())), None):
            name = entry.title if (entry := self.entries().get(self._key(busy))) else "another"
            raise MelismaError(f"One voice trains at a time, and {name} is training. Wait, or stop it.")

    def _places(self) -> list[Path]:
        places = [*self.root.glob("runs/[!.]*"), *self.root.glob("[!.]*")] if self.root else []
        return sorted(place for place in places if os.access(place, os.R_OK | os.X_OK) and place.is_dir())

    def _offered(self) -> list[Path]:
        return [place for place in self._places() if self.is_private or place in self._own]

    def _new_place(self, kind: str) -> Path:
        root = self.root
        assert root is not None

        def is_free(name: str) -> bool:
            is_used = os.path.lexists(root / "runs" / name) or (root / USED / name).exists()
            return not is_used and self._key(root / "runs" / name) not in self.remembered

        return root / "runs" / next(filter(is_free, (f"{kind}-{n}" for n in itertools.count(1))))

    def _taken(self, place: Path) -> str:
        """Keep its name from ever being used again, and return its key."""
        assert self.root is not None
        write_text(self.root / USED / place.name, "")
        self._own.add(place)
        return self._key(place)

    def _key(self, place: Path) -> str:
        assert self.root is not None
        return f"./{place.relative_to(self.root).as_posix()}"

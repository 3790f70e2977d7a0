"""One voice of a studio's library, made or in the making, as its folder shows it now."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from melisma.config import CardConfig
from melisma.data.report import LEAST_SECONDS, too_little
from melisma.errors import MelismaError
from melisma.formats.card import card_terms
from melisma.formats.provenance import read_provenance
from melisma.formats.voice import VoiceConfig, is_voice, read_voice_config
from melisma.io.paths import file_digest
from melisma.io.runs import is_run
from melisma.io.tensors import WEIGHTS
from melisma.training.jobs import Job, JobStatus

KNOWN_DIGESTS = 64
REMEMBERS = "It has learnt from a take that was removed. Press Train on, under Voices, to train without it."


@dataclass(frozen=True)
class Entry:
    key: str
    title: str
    folder: Path | None  # the voice, once there is one
    place: Path | None = None  # its run or folder, if the studio may change that
    own_title: str | None = None  # if it was renamed

    @property
    def job(self) -> Job | None:
        return Job(self.place) if self.place and is_run(self.place) else None

    @property
    def takes(self) -> dict[Path, str]:
        """Of a voice that a studio made, with the singer of each."""
        return self.job.takes() if self.job else {}

    @property
    def singers(self) -> list[str]:
        return [each.name for each in self.config().singers] if self.folder else [self.job.singer] if self.job else []

    @property
    def earlier_voices(self) -> list[Path]:
        """The oldest first."""
        return self.job.earlier_voices() if self.job else []

    @property
    def version(self) -> str:
        """It changes with the weights and the takes, and when another voice is put in this one's place."""
        return f"{self.key} {self.changed} {len(self.takes)}"

    @property
    def changed(self) -> int:
        return (self.folder / WEIGHTS).stat().st_mtime_ns if self.folder else 0

    @property
    def weights_digest(self) -> str:
        return _digest(self.folder / WEIGHTS, self.changed) if self.folder else ""

    def config(self) -> VoiceConfig:
        if not self.folder:
            raise MelismaError("That voice cannot sing yet. Choose another.")
        return read_voice_config(self.folder)

    def terms(self) -> dict[str, str]:
        """Its licence and consent. A job that has not yet saved a voice of its own has the latest."""
        if (job := self.job) and job.is_studios and not is_voice(job.run):
            return job.terms
        card = card_terms(self.folder) if self.folder else vars(CardConfig())
        return {name: card[name] for name in ("licence", "consent")}

    def status(self) -> JobStatus:
        """A run from a terminal that was finished without a record of its progress counts as finished."""
        if (job := self.job) and (job.is_studios or job.has_progress or not self.folder):
            return job.status()
        return JobStatus("finished")

    def state(self) -> str:
        if (state := self.status().state) != "finished":
            return "training" if state == "preparing" else state
        return "too little data" if self._shortage() else "ready, with a warning" if self.warnings() else "ready"

    def warnings(self) -> list[str]:
        provenance = self.folder and read_provenance(self.folder)
        removed = [REMEMBERS] if (job := self.job) and job.remembers_removed else []
        return [*removed, *self._shortage(), *(provenance.warnings if provenance else ())]

    def _shortage(self) -> list[str]:
        """An imported voice may not say how much it was trained on."""
        singers = self.config().singers if self.folder else ()
        return [too_little(60 * each.minutes, each.name) for each in singers if 0 < 60 * each.minutes < LEAST_SECONDS]


class Member(NamedTuple):
    """A singer of a voice."""

    entry: Entry
    title: str
    name: str  # in a label


@lru_cache(KNOWN_DIGESTS)
def _digest(file: Path, changed: int) -> str:
    return file_digest(file)

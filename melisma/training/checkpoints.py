"""Checkpoints: a folder of safetensors and JSON that appears whole or not at all."""

import dataclasses
import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from melisma.config import Config, as_tree
from melisma.config.trees import flatten
from melisma.config.versions import Format
from melisma.errors import MelismaError, first_line
from melisma.io.atomic import atomic, remove_partials
from melisma.io.console import log
from melisma.io.paths import file_digest, real_path, remove
from melisma.io.tensors import CHECKPOINT_TENSORS, load_tensors, save_tensors
from melisma.io.text import composed, read_json, write_json
from melisma.training.progress import Progress

FORMAT = Format(
    renamed={"identity.model.prior.emphasis": "loud_band_weight"},
    added={
        **{f"identity.model.{part}": {"width": 0} for part in ("dryer", "manner")},
        "identity.model.memory.slots": None,
    },
)
TENSORS, STATE = CHECKPOINT_TENSORS, "state.json"

Identity = dict[str, Any]  # what must stay the same for a checkpoint to make sense, by section


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    progress: Progress
    identity: Identity

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        """Raises OSError or ValueError if it is damaged."""
        try:
            state = FORMAT.upgrade(dict(read_json(folder / STATE)))
            if state["sha256"] != file_digest(folder / TENSORS):
                raise ValueError(f"{TENSORS} is not as it was saved")
            return cls(folder, Progress(**state["progress"]), state["identity"])
        except MelismaError as error:
            raise MelismaError(f"Cannot resume {folder}, which a newer Melisma saved. {error}") from None
        except (KeyError, TypeError) as error:
            raise ValueError(f"{STATE} is incomplete") from error

    def tensors(self) -> dict[str, Tensor]:
        return load_tensors(self.folder / TENSORS)

    def check(self, identity: Identity, free_to_change: Collection[str] = ()) -> None:
        """Refuse to go on with other settings, naming what differs in the first section that does."""
        defaults = dict(flatten(as_tree(Config())))
        for section, value in identity.items():
            now, then = (
                dict(flatten(json.loads(composed(json.dumps(each, ensure_ascii=False))), section))
                for each in (value, self.identity.get(section, value))
            )
            # A key that did not exist when the checkpoint was saved was, in effect, at its default.
            then = {key: defaults.get(key, value) for key, value in now.items()} | then
            keys = [key for key in then if key not in free_to_change and then[key] != now.get(key)]
            if changed := [f"{key} was {then.get(key)} and is now {now.get(key)}" for key in keys]:
                raise MelismaError(
                    f"Cannot resume {self.folder.parent.parent}: {'; '.join(changed[:3])}.\n"
                    "Put that back, or train into another folder with --out (and --from, to build on this voice)."
                )


class CheckpointManager:
    """Finds, saves and prunes a run's checkpoints. For the main process alone."""

    def __init__(self, folder: Path, keep: int) -> None:
        self.folder, self.keep = folder, keep

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def to_resume(self, named: str | None) -> Checkpoint | None:
        """The run's own newest. A `named` one, of another run, only starts a run that has none yet."""
        latest = self.latest()
        if named is None:
            return latest
        if latest is None:
            try:
                other = Checkpoint.open(Path(named))
            except (OSError, ValueError) as error:
                raise MelismaError(
                    f"{named} is not a whole checkpoint ({first_line(error)}). Check the path."
                ) from None
            return dataclasses.replace(other, progress=other.progress.unjudged())
        if real_path(Path(named)).parent == real_path(self.folder) and Path(named).name != latest.folder.name:
            raise MelismaError(f"Going back to {named} would lose the later checkpoints. Give the run a new folder.")
        log.info(f"This run has checkpoints of its own, so {named} is not used.")
        return latest

    def latest(self) -> Checkpoint | None:
        """The newest that is whole."""
        folders = self._folders()
        for folder in reversed(folders):
            try:
                return Checkpoint.open(folder)
            except (OSError, ValueError) as error:
                log.warning(f"The checkpoint {folder} is damaged ({first_line(error)}), so it is passed over.")
        if folders:
            raise MelismaError(
                f"No checkpoint in {self.folder} is whole. Train into another folder with --out "
                f"(and --from {self.folder.parent}, to build on its voice)."
            )
        return None

    def save(self, tensors: dict[str, Tensor], progress: Progress, identity: Identity) -> None:
        if bad := next((name for name, value in tensors.items() if not value.isfinite().all()), None):
            raise MelismaError(
                f"{bad} is no longer finite, so nothing was saved.\n"
                "Lower train.optimizer.learning_rate and start again, which goes on from the last checkpoint."
            )
        remove_partials(self.folder)
        path = self.path(progress.step)
        state = FORMAT.stamped({"progress": dataclasses.asdict(progress), "identity": identity})
        if self.whole(progress.step):  # the same weights, validated since
            write_json(path / STATE, read_json(path / STATE) | state)
        else:
            with atomic(path) as scratch:
                save_tensors(scratch / TENSORS, tensors)
                write_json(scratch / STATE, state | {"sha256": file_digest(scratch / TENSORS)})
        earlier = [folder for folder in self._folders() if folder <= path]
        best = None if progress.best_step is None else self.path(progress.best_step)
        for folder in (folder for folder in earlier[: -self.keep] if folder != best):
            remove(folder)

    def whole(self, step: int | None) -> Checkpoint | None:
        """That step's, unless it is gone or damaged."""
        try:
            return None if step is None else Checkpoint.open(self.path(step))
        except (OSError, ValueError):
            return None

    def _folders(self) -> list[Path]:
        return sorted(path for path in self.folder.glob("step-*") if re.fullmatch(r"step-\d{8}", path.name))

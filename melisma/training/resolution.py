"""The one resolution of a run's settings. Each of these overrides those before it:

the defaults, what is chosen for the starting weights and the audio, the stored run, the config file, the command line.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from melisma.config import Config, as_tree
from melisma.config.layers import overlaid, select, stated_settings
from melisma.config.trees import Tree, flatten, merge
from melisma.io.console import log
from melisma.training.places import (
    OVERRIDES,
    SCRATCH,
    checked_start,
    earlier_run,
    is_same_source,
    located,
    run_folder,
    stored_settings,
)

# For these, null asks Melisma to choose, and so overrides nothing.
LEFT_OPEN = {
    "data": ("recordings",),
    "run": ("dir",),
    "train": ("init_from", "base_lr_ratio"),
}
SOURCE = {"data": dict.fromkeys(["recordings", "singer", "singers", "collections", "layouts", "separate"])}


@dataclasses.dataclass(frozen=True)
class Choice:
    reason: str
    settings: Tree


class Resolution:
    """`config` is the result so far. A trainer adds its choices as it learns of its weights and its audio."""

    def __init__(self, config: Config, default_run: str) -> None:
        """`default_run` names the run's folder if neither it nor the recordings are named."""
        self.stated = _without_open(stated_settings(config))
        self.run = run_folder(config, default_run)
        self.earlier = earlier_run(self.run, config.train.resume_from)  # whose checkpoint this run goes on from
        self.stored = self._stored(config)
        self._choices: list[Choice] = []
        self._facts: list[Tree] = []
        self._notes: list[str] = []
        self._ignored: list[str] = []
        self._settle()
        data, start = located(self.config, self.run, is_named=bool(config.run.dir)), self._start(config)
        if start == SCRATCH and self.config.trainer != "diffusion":  # which is all that the others start from unasked
            start = None
        self.settle(merge(data, {"run": {"dir": str(self.run)}, "train": {"init_from": start}}))

    def choose(self, reason: str, settings: Tree) -> None:
        """Settings for whatever the user has left open. A run that has begun has made its choices."""
        if not self.earlier:
            self._choices.append(Choice(reason, settings))
            self._settle()

    def settle(self, facts: Tree, note: str | None = None) -> None:
        """Settings that are no matter of choice, such as where a folder is. They override everything."""
        self._facts.append(facts)
        self._notes += filter(None, [note])
        self._settle()

    def hold_to_weights(self, sizes: Tree) -> None:
        """The settings that the starting weights were made with. Other values that the user gave are named."""
        before = self.config
        self.settle(sizes)
        changed = _changes(before, self.config)
        self._ignored += [key for key in changed if self.is_stated(key)]

    def adopt(self, reason: str, sizes: Tree) -> None:
        """Choose these settings, and hold to them."""
        self.choose(reason, sizes)
        self.hold_to_weights(sizes)

    def is_stated(self, key: str) -> bool:
        """Whether this command's config file or its arguments set a dotted key."""
        return any(f"{key}.".startswith(f"{stated}.") for stated, _ in flatten(self.stated))

    def changed(self) -> dict[str, Any]:
        """The values, by dotted key, that this command changes in the stored run."""
        return _changes(overlaid(Config(), self.stored), self.config) if self.stored else {}

    def overrides(self) -> Tree:
        """The user's own settings, which a run that has not begun is to remember."""
        return select(as_tree(self.config), merge(self.stored, self.stated))

    def report(self) -> None:
        """Say what was chosen for the user, and why."""
        for line in [*self._notes, *self._choice_lines()]:
            log.info(line)
        if self._ignored:
            log.warning(
                "The weights that this run builds on fix some settings, so these are ignored: "
                f"{', '.join(self._ignored)}."
            )

    def _settle(self) -> None:
        choices = [choice.settings for choice in self._choices]
        self.config = overlaid(Config(), *choices, self.stored, self.stated, *self._facts)

    def _stored(self, config: Config) -> Tree:
        """All of a run that has begun. Of one that was only prepared, what its user set: the rest is chosen anew."""
        if self.earlier:
            return merge(stored_settings(self.earlier), {"train": {"resume_from": None}})
        stored, own = stored_settings(self.run), stored_settings(self.run, OVERRIDES)
        if stored and not is_same_source(overlaid(Config(), stored).data, config.data):
            return {key: value for key, value in own.items() if key not in {"data", "card"}}  # another singer's
        return _without_open(merge(select(stored, SOURCE), own))

    def _start(self, config: Config) -> str | None:
        if not self.earlier:
            return checked_start(self.config.train.init_from, self.run)
        began = overlaid(Config(), self.stored).train.init_from
        binding = (began or SCRATCH) if self.earlier == self.run else None
        return checked_start(config.train.init_from, self.run, binding) or began

    def _choice_lines(self) -> Iterator[str]:
        final, below = dict(flatten(as_tree(self.config))), Config()
        for choice in self._choices:
            chosen = _changes(below, below := overlaid(below, choice.settings))
            if kept := {key: value for key, value in chosen.items() if final.get(key) == value}:
                yield f"{choice.reason}: {_listed(kept)}"
        stored = overlaid(Config(), self.stored)
        kept = {key: value for key, value in _changes(Config(), stored).items() if final.get(key) == value}
        if kept := {key: value for key, value in kept.items() if not self.is_stated(key) and key != "run.dir"}:
            yield f"Kept from {self.earlier or self.run}: {_listed(kept)}"
        before = dict(flatten(as_tree(stored)))
        changed = [f"{k} from {_shown(before.get(k))} to {_shown(v)}" for k, v in self.changed().items()]
        if self.earlier and changed:
            yield f"Changed: {', '.join(changed)}"


def _without_open(tree: Tree) -> Tree:
    for name, keys in LEFT_OPEN.items():
        section = (tree.get(name) or {}).items()
        tree = tree | {name: {key: value for key, value in section if value is not None or key not in keys}}
    return {name: section for name, section in tree.items() if section not in ({}, None)}


def _changes(before: Config, after: Config) -> dict[str, Any]:
    """By dotted key. A hub model's commit goes with its name, and is no setting of its own."""
    old = dict(flatten(as_tree(before)))
    new = flatten(as_tree(after))
    return {key: value for key, value in new if old.get(key) != value and not key.endswith(".revision")}


def _listed(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={_shown(value)}" for key, value in settings.items())


def _shown(value: Any) -> str:
    return "null" if value is None else str(value)

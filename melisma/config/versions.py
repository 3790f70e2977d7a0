"""The version of a stored format, and the one way from its older forms to today's."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field

from melisma.config.trees import Tree
from melisma.errors import MelismaError

VERSION_KEY = "format_version"


@dataclass(frozen=True)
class Format:
    version: int = 1
    # From a dotted key as it was once stored, to the name that it has now. A section comes before the keys within it.
    renamed: Mapping[str, str] = field(default_factory=dict)
    # Dotted keys that were once absent, null or 0, with the value that stands for that now. None is today's default.
    added: Mapping[str, object] = field(default_factory=dict)
    whole_with: str | None = None  # a key without which a tree states only some settings, and so lacks none

    def upgrade(self, stored: Tree) -> Tree:
        """In today's keys, and without its version. Raises ValueError if it has none."""
        tree = copy.deepcopy(stored)
        version = tree.pop(VERSION_KEY, None)
        if isinstance(version, int) and version > self.version:
            raise MelismaError(f"Its {VERSION_KEY} is {version}, and this Melisma reads {self.version}. Upgrade it.")
        if version not in range(1, self.version + 1):
            raise ValueError(f"it has no known {VERSION_KEY}")
        for key, new in self.renamed.items():
            section, old = _place(tree, key)
            if old in section:
                section[new] = section.pop(old)
        for key, value in self.added.items() if not self.whole_with or self.whole_with in tree else ():
            section, name = _place(tree, key)
            if not section.get(name):
                section.pop(name, None)
                section |= {} if value is None else {name: copy.copy(value)}
        return tree

    def stamped(self, tree: Tree) -> Tree:
        """As it is to be stored."""
        return {VERSION_KEY: self.version, **tree}


def _place(tree: Tree, key: str) -> tuple[Tree, str]:
    """The section that holds a dotted key, or a loose one if the tree has none, and the key's last part."""
    *path, name = key.split(".")
    for part in path:
        tree = tree[part] if isinstance(tree.get(part), dict) else {}
    return tree, name


CONFIG_FORMAT = Format(
    renamed={
        "data.disguise": "content_shift",
        "model.prior.emphasis": "loud_band_weight",
        "recognizer.whisper_rate_share": "whisper_lr_ratio",
        "train.loader_threads": "loader_workers",
        "train.optimizer.final_share": "min_lr_ratio",
        "vocoder_training.critics": "discriminators",
        "vocoder_training.discriminators.optimizer.final_share": "min_lr_ratio",
    },
    added={
        **dict.fromkeys(["data.content_warp", "data.spoilt_share", "sampling.contrast"], 0.0),
        "data.content_disguise": False,
        "model.dryer": {"width": 0},
        "model.manner": {"width": 0},
        "model.memory.slots": None,
    },
    whole_with="vocoder_training",
)

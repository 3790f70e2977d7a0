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

    def upgrade(self, stored: Tree) -> Tree:
        """In today's keys, and without its version. Raises ValueError if it has none."""
        tree = copy.deepcopy(stored)
        version = tree.pop(VERSION_KEY, None)
        if isinstance(version, int) and version > self.version:
            raise MelismaError(f"Its {VERSION_KEY} is {version}, and this Melisma reads {self.version}. Upgrade it.")
        if version != self.version:
            raise ValueError(f"it has no known {VERSION_KEY}")
        for key, new in self.renamed.items():
            *path, old = key.split(".")
            section = tree
            for name in path:
                section = section[name] if isinstance(section.get(name), dict) else {}
            if old in section:
                section[new] = section.pop(old)
        return tree

    def stamped(self, tree: Tree) -> Tree:
        """As it is to be stored."""
        return {VERSION_KEY: self.version, **tree}


CONFIG_FORMAT = Format(
    renamed={
        "data.disguise": "content_shift",
        "model.prior.emphasis": "loud_band_weight",
        "recognizer.whisper_rate_share": "whisper_lr_ratio",
        "train.loader_threads": "loader_workers",
        "train.optimizer.final_share": "min_lr_ratio",
        "vocoder_training.critics": "discriminators",
        "vocoder_training.discriminators.optimizer.final_share": "min_lr_ratio",
    }
)

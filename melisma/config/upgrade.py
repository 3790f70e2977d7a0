"""Config files of earlier releases, in today's keys."""

import copy

from melisma.config.trees import Tree

# A section comes before the keys within it.
RENAMED = {
    "data.disguise": "content_shift",
    "model.prior.emphasis": "loud_band_weight",
    "recognizer.whisper_rate_share": "whisper_lr_ratio",
    "train.loader_threads": "loader_workers",
    "train.optimizer.final_share": "min_lr_ratio",
    "vocoder_training.critics": "discriminators",
    "vocoder_training.discriminators.optimizer.final_share": "min_lr_ratio",
}


def upgrade(tree: Tree) -> Tree:
    tree = copy.deepcopy(tree)
    for key, new in RENAMED.items():
        *path, old = key.split(".")
        section = tree
        for name in path:
            section = section[name] if isinstance(section.get(name), dict) else {}
        if old in section:
            section[new] = section.pop(old)
    return tree

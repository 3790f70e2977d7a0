"""Laying settings over one another, and telling those that someone stated from the defaults."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from melisma.config import Config, as_tree
from melisma.config.trees import Tree, merge
from melisma.config.validation import build


def stated_settings(config: Config) -> Tree:
    """What its file and overrides gave, even at its default, and whatever a program has changed in it since."""
    loaded = build(Config, merge(as_tree(Config()), config.given))
    return merge(config.given, difference(as_tree(loaded), as_tree(config)))


def overlaid(config: Config, *layers: Tree) -> Config:
    for layer in filter(None, layers):
        tree = merge(as_tree(config), layer)
        # Folders by name are added to those below, unless there are none, which clears them.
        tree["data"] |= {key: value for key, value in (layer.get("data") or {}).items() if value == {}}
        config = _with_commits(config, build(Config, tree))
    return config


def difference(before: Tree, after: Tree) -> Tree:
    changed = {key: value for key, value in after.items() if key not in before or before[key] != value}
    return {key: difference(before[key], v) if v and isinstance(v, dict) else v for key, v in changed.items()}


def select(tree: Any, shape: Any) -> Any:
    """The part of `tree` that has the keys of `shape`."""
    if not (shape and isinstance(shape, Mapping)):
        return tree
    items = tree if isinstance(tree, Mapping) else {str(number): item for number, item in enumerate(tree)}
    return {key: select(items[key], part) for key, part in shape.items() if key in items}


def _with_commits(below: Config, config: Config) -> Config:
    """A hub commit belongs to its model: it stays while the name does, and goes when the name changes."""

    def followed(old: Any, new: Any, name: str) -> Any:
        if getattr(old, name) == getattr(new, name):
            return replace(new, revision=new.revision or old.revision)
        return replace(new, revision=None) if new.revision == old.revision else new

    pairs = zip(below.features.content, config.features.content, strict=False)
    content = [followed(*pair, "model") for pair in pairs]
    features = replace(config.features, content=(*content, *config.features.content[len(content) :]))
    vocoder = followed(below.vocoder, config.vocoder, "name")
    if vocoder.name != below.vocoder.name and vocoder.rounds == below.vocoder.rounds:  # they were the other one's
        vocoder = replace(vocoder, rounds=0)
    return replace(config, features=features, vocoder=vocoder)

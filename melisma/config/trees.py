"""Settings as nested dictionaries."""

from collections.abc import Iterator, Mapping
from typing import Any

Tree = dict[str, Any]


def merge(base: Any, change: Any) -> Any:
    """Sections merge key by key, and a list is replaced whole unless the change names its items by number."""
    if isinstance(base, Mapping) and isinstance(change, Mapping):
        return {**base, **{key: merge(base.get(key), value) for key, value in change.items()}}
    if isinstance(base, Mapping) and change is None:  # a YAML section whose keys are all commented out
        return base
    if isinstance(base, list | tuple) and isinstance(change, Mapping) and all(str(key).isdecimal() for key in change):
        items = merge(dict(enumerate(base)), {int(key): value for key, value in change.items()})
        return [items[index] for index in sorted(items)]
    return change


def flatten(tree: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key and its value."""
    if isinstance(tree, list | tuple) and tree and isinstance(tree[0], Mapping):
        tree = dict(enumerate(tree))
    if isinstance(tree, Mapping) and tree:
        for name, value in tree.items():
            yield from flatten(value, f"{key}.{name}" if key else str(name))
    else:
        yield key, list(tree) if isinstance(tree, tuple) else tree

"""The way into `melisma.compat`, which is imported only once a program asks for a name that is not there."""

import importlib
import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

COMPAT = "melisma.compat.aliases"


def _compat() -> Any:
    return importlib.import_module(COMPAT)


def current_name(cls: Any, name: Any) -> Any:
    """Of a field that may have been renamed."""
    return _compat().renamed_members(cls).get(name, name)


class HasOldNames:
    """For a class with renamed members that a program can reach without importing any old name first."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if not set(keywords) <= set(getattr(cls, "__dataclass_fields__", keywords)):
            _compat().activate()
        return super().__new__(cls)

    if not TYPE_CHECKING:  # or mypy would take any attribute for one that exists

        def __getattr__(self, name: str) -> Any:
            try:
                return super().__getattr__(name)  # as a torch module finds its layers
            except AttributeError:
                if name.startswith("_") or current_name(type(self), name) == name:
                    return object.__getattribute__(self, name)
            _compat().activate()
            return object.__getattribute__(self, name)


def missing_attribute(module: ModuleType, name: str) -> Any:
    """A module's `__getattr__`. Importing a package's submodule asks for it here first."""
    path = vars(module).get("__path__")
    is_submodule = path and getattr(PathFinder.find_spec(f"{module.__name__}.{name}", path), "origin", None)
    if is_submodule or (name.startswith("_") and name != "__all__"):
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    return _compat().old_attribute(module, name)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module).setdefault("__getattr__", partial(missing_attribute, module))
        if upgrade := getattr(sys.modules.get(COMPAT), "upgrade", None):
            upgrade(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not name.startswith("melisma.") or name.startswith("melisma.compat"):
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:  # an upgrade may leave an old package's folder behind, empty
            return _compat().old_module(name)
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.origin)
        return spec


def watch_imports() -> None:
    sys.meta_path.insert(0, _Finder())

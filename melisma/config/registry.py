"""The implementations that a setting chooses between, by name."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Generic, TypeVar

from melisma.errors import MelismaError

Entry = TypeVar("Entry")


class Registry(Generic[Entry]):
    def __init__(self, setting: str, package: str | None = None) -> None:
        """`setting` is what an error calls the choice. The modules of `package` are imported when first needed."""
        self.setting, self.package = setting, package
        self._entries: dict[str, Entry] = {}

    def register(self, *names: str) -> Callable[[Entry], Entry]:
        def add(entry: Entry) -> Entry:
            self._entries |= dict.fromkeys(names, entry)
            return entry

        return add

    def __getitem__(self, name: str) -> Entry:
        self.check(name)
        return self._entries[name]

    def check(self, name: str) -> None:
        if name not in self._entries and name not in self.names():
            raise MelismaError(f"{self.setting} must be one of {', '.join(self.names())}, not {name!r}.")

    def names(self) -> list[str]:
        for module in pkgutil.iter_modules(importlib.import_module(self.package).__path__) if self.package else ():
            importlib.import_module(f"{self.package}.{module.name}")
        return sorted(self._entries)

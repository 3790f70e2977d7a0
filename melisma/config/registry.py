"""The implementations that a setting chooses between, by name."""

import importlib
import pkgutil
from collections.abc import Callable
from importlib import metadata
from typing import Generic, TypeVar

from melisma.errors import MelismaError, first_line

Entry = TypeVar("Entry")

PLUGINS = "melisma.plugins"  # the entry points whose modules register a package's own


class Registry(Generic[Entry]):
    def __init__(self, setting: str, package: str | None = None) -> None:
        """`setting` is what an error calls the choice. `package` and any plug-ins are imported on need."""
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

    def __contains__(self, name: str) -> bool:
        """Plug-ins are loaded only for a name that is none of Melisma's own."""
        if name not in self._entries:
            self._import_own()
        return name in self._entries or name in self.names()

    def check(self, name: str) -> None:
        if name not in self:
            raise MelismaError(f"{self.setting} must be one of {', '.join(self.names())}, not {name!r}.")

    def _import_own(self) -> None:
        for module in pkgutil.iter_modules(importlib.import_module(self.package).__path__) if self.package else ():
            importlib.import_module(f"{self.package}.{module.name}")

    def names(self) -> list[str]:
        self._import_own()
        for plugin in metadata.entry_points(group=PLUGINS):
            try:
                plugin.load()
            except Exception as error:
                raise MelismaError(
                    f"The plug-in {plugin.name} cannot be loaded ({first_line(error)}). Mend or uninstall it."
                ) from error
        return sorted(self._entries)

    def providers(self, name: str) -> list[str]:
        """The installed plug-ins, by their distributions' names, in whose package this one is defined."""
        package = self[name].__module__.partition(".")[0]
        plugins = () if package == "melisma" else metadata.entry_points(group=PLUGINS)
        return [each.dist.name for each in plugins if each.dist and each.module.partition(".")[0] == package]

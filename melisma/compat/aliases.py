"""Makes the names in the table work: old modules as views of the new ones, and old members on the new classes.

Classes are left alone until a program has used an old name.
"""

import functools
import importlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from melisma.compat.names import MEMBERS, MODULES, NAMES, NETWORKS

PACKAGE = "melisma."
_is_active = False
_replaced: defaultdict[tuple[ModuleType, str], list[Any]] = defaultdict(list)


class OldModule(ModuleType):
    """Reading or setting one of its names reads or sets it where it lies now."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        return old_attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or isinstance(value, OldModule) or not (found := _find(self, name)):
            super().__setattr__(name, value)
        else:
            _replaced[found].append(getattr(*found))
            setattr(*found, value)

    def __delattr__(self, name: str) -> None:
        """Undoes the last assignment, which is how a test's patch of a name that is not in `vars` ends."""
        if (found := _find(self, name)) and _replaced[found]:
            setattr(*found, _replaced[found].pop())
        else:
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        return self.__all__


class _Loader(Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return OldModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        activate()


def old_module(name: str) -> ModuleSpec | None:
    if (short := name.removeprefix(PACKAGE)) not in MODULES:
        return None
    return ModuleSpec(name, _Loader(), is_package=any(each.startswith(f"{short}.") for each in MODULES))


def old_attribute(module: ModuleType, name: str) -> Any:
    if name == "__all__" and (names := {key for home in _homes(module) for key in vars(home) if key[0] != "_"}):
        return sorted(names | {old for old, new in NAMES.items() if new in names})
    if f"{module.__name__}.{name}".removeprefix(PACKAGE) in MODULES:
        return importlib.import_module(f"{module.__name__}.{name}")
    if found := _find(module, name):
        activate()
        return getattr(*found)
    raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")


def renamed_members(cls: type) -> dict[str, str]:
    keys = (f"{each.__module__.removeprefix(PACKAGE)}:{each.__name__}" for each in cls.__mro__)
    return {old: new for key in keys for old, new in MEMBERS.get(key, {}).items()}


def activate() -> None:
    """Give the old members to the modules that are loaded, and from now on to each as it loads."""
    global _is_active
    if not _is_active:
        _is_active = True
        for module in [module for name, module in sys.modules.items() if name.startswith(PACKAGE)]:
            upgrade(module)


def upgrade(module: ModuleType) -> None:
    if not _is_active or isinstance(module, OldModule):
        return
    short = module.__name__.removeprefix(PACKAGE)
    for key in (key for key in MEMBERS if key.startswith(f"{short}:")):
        *owners, name = key.partition(":")[2].split(".")
        owner = functools.reduce(getattr, owners, module)
        if isinstance(target := getattr(owner, name), type):
            _alias_members(target, MEMBERS[key])
        else:
            setattr(owner, name, with_old_keywords(target, MEMBERS[key]))
    if short in {*NETWORKS, "modules.inputs", "models.svc.model", "inference.voice"}:
        importlib.import_module("melisma.compat.networks").upgrade(module)


def with_old_keywords(function: Callable[..., Any], names: Mapping[str, str]) -> Callable[..., Any]:
    """An old keyword wins over its new one, which `dataclasses.replace` passes beside it."""
    signature = inspect.signature(function)
    if not (used := {new: old for old, new in names.items() if new in signature.parameters}):
        return function

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        old = {new: keywords.pop(old) for new, old in used.items() if old in keywords}
        return function(*arguments, **keywords | old)

    shown = [each.replace(name=used.get(each.name, each.name)) for each in signature.parameters.values()]
    vars(call)["__signature__"] = signature.replace(parameters=shown)
    return call


def _homes(module: ModuleType) -> Iterator[ModuleType]:
    homes = MODULES.get(module.__name__.removeprefix(PACKAGE), "")
    return (importlib.import_module(PACKAGE + home) for home in homes.split())


def _find(module: ModuleType, name: str) -> tuple[ModuleType, str] | None:
    """The module that an old name lies in now, and its name there."""
    places = ((home, each) for home in _homes(module) for each in (NAMES.get(name, name), name) if each in vars(home))
    return next(places, None)


def _alias_members(cls: Any, names: Mapping[str, str]) -> None:
    for name, member in list(vars(cls).items()):
        if isinstance(member, classmethod | staticmethod):
            setattr(cls, name, type(member)(with_old_keywords(member.__func__, names)))
        elif inspect.isfunction(member):
            setattr(cls, name, with_old_keywords(member, names))
    methods = {old: new for old, new in names.items() if inspect.isfunction(vars(cls).get(new))}
    for old, new in names.items():
        setattr(cls, old, vars(cls)[new] if old in methods else _forwarding(new))

    def link_overrides(subclass: Any, **keywords: Any) -> None:
        """A subclass that overrides a method under one of its names overrides it under both."""
        super(cls, subclass).__init_subclass__(**keywords)
        for pair in methods.items():
            for given, other in (pair, pair[::-1]):
                if given in vars(subclass) and other not in vars(subclass):
                    setattr(subclass, other, vars(subclass)[given])

    cls.__init_subclass__ = classmethod(link_overrides)


def _forwarding(name: str) -> property:
    return property(lambda self: getattr(self, name), lambda self, value: setattr(self, name, value))

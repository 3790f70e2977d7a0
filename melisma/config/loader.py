"""Reading settings from files and `key=value` overrides, and refusing wrong ones before any work."""

import dataclasses
import difflib
import math
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import json5
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from melisma.config import Config
from melisma.errors import MelismaError, first_line
from melisma.io.atomic import read_json, read_text, real_path

T = TypeVar("T")
Tree = dict[str, Any]

SHIPPED = Path(__file__).parent.parent / "configs"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20


class _Typed(str):
    """A value from the command line, which only its field's type can tell from a list or a null."""


def load_config(file: str | Path | None = None, overrides: Sequence[str] = ()) -> Config:
    return configure(read_config(Path(file)) if file else {}, overrides)


def configure(tree: Tree, overrides: Sequence[str] = ()) -> Config:
    """The defaults, then `tree`, then the overrides."""
    tree = merge(dataclasses.asdict(Config()), tree)
    version = tree.pop("format_version", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise MelismaError(f"The config has format_version {version}; this Melisma reads {FORMAT_VERSION}. Upgrade it.")
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise MelismaError(f"Cannot read {override!r} as a setting. Write key=value, such as train.max_steps=500.")
        value: Any = _Typed(text)
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        tree = merge(tree, value)
    return build(Config, tree)


def dump_config(config: Config) -> Tree:
    """What `RUN/config.json` holds; it loads as a config again."""
    return {"format_version": FORMAT_VERSION, **dataclasses.asdict(config)}


def read_config(file: Path, children: tuple[Path, ...] = ()) -> Tree:
    """A file laid over its `base_config`, which lies beside it or is one of the shipped configs."""
    if real_path(file) in children:
        raise MelismaError(f"{file} is its own base_config. Break the loop.")
    tree = read_tree(file)
    base = tree.pop("base_config", None)
    if base is None:
        return tree
    for candidate in (file.parent / str(base), SHIPPED / str(base)):
        if candidate.is_file() and candidate.resolve() != file.resolve():
            return merge(read_config(candidate, (*children, file.resolve())), tree)
    shipped = ", ".join(sorted(path.name for path in SHIPPED.glob("*.json")))
    raise MelismaError(f"{file} names the base_config {base}, which is neither beside it nor one of: {shipped}.")


def read_tree(file: Path) -> Tree:
    """One YAML file, or one JSON file that may have comments and trailing commas."""
    if not file.is_file():
        raise MelismaError(f"There is no config file {file}. Check the path.")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise MelismaError(f"{file} is over 1 MB, which is too large for a config. Check the path.")
    text = read_text(file)
    try:
        if file.suffix.lower() in {".yaml", ".yml"}:
            tree = OmegaConf.to_container(OmegaConf.create(text))
        else:
            tree = json5.loads(text, allow_duplicate_keys=False)
    except (ValueError, RecursionError, AssertionError, yaml.YAMLError, OmegaConfBaseException) as error:
        problem = " ".join(str(error).replace("<string>:", "line ").split())[:240]
        raise MelismaError(f"Cannot read {file}: {problem}. Mend the file.") from None
    if not isinstance(tree, dict):
        raise MelismaError(f'{file} must hold keys and their values, such as {{"seed": 1}}.')
    return {str(key): value for key, value in tree.items()}


@contextmanager
def stored_settings(path: Path, what: str) -> Iterator[Tree]:
    """The `config.json` of a voice or a vocoder. A fault found while it is used is put down to the file."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError("it is over 1 MB")
        if not isinstance(tree := read_json(path), dict):
            raise ValueError("it holds no keys")
        yield tree
    except (ValueError, RecursionError) as error:
        raise MelismaError(f"{path} is not a Melisma {what}'s config ({first_line(error)}). Fetch it again.") from None
    except MelismaError as error:
        raise MelismaError(f"Cannot use {path}. {error}") from None


def pop_version(tree: Tree, known: int) -> None:
    version = tree.pop("format_version", None)
    if isinstance(version, int) and version > known:
        raise MelismaError(f"Its format_version is {version}, and this Melisma reads {known}. Upgrade it.")
    if version != known:
        raise ValueError("it has no known format_version")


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


def build(cls: type[T], tree: Any, prefix: str = "") -> T:
    """An instance of a settings dataclass from plain data, with every key, type and range checked."""
    tree = _parsed(tree, prefix.rstrip("."))
    fields = {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    if not isinstance(tree, Mapping):
        raise MelismaError(f"{prefix.rstrip('.')} is a section. Set its keys: {', '.join(fields)}.")
    hints = typing.get_type_hints(cls)
    values = {}
    for name, value in tree.items():
        if name not in fields:
            raise _unknown_key(next(iter(flatten(value, f"{prefix}{name}")), (f"{prefix}{name}",))[0])
        values[name] = _value(hints[name], value, f"{prefix}{name}")
        _check_range(values[name], fields[name], f"{prefix}{name}")
    required = (f for f in fields.values() if f.default is f.default_factory is dataclasses.MISSING)
    if missing := [field.name for field in required if field.name not in values]:
        raise MelismaError(f"The setting {prefix}{missing[0]} is missing.")
    return cls(**values)


def flatten(tree: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key and its value."""
    if isinstance(tree, list | tuple) and tree and isinstance(tree[0], Mapping):
        tree = dict(enumerate(tree))
    if isinstance(tree, Mapping) and tree:
        for name, value in tree.items():
            yield from flatten(value, f"{key}.{name}" if key else str(name))
    else:
        yield key, list(tree) if isinstance(tree, tuple) else tree


def _value(kind: Any, value: Any, key: str) -> Any:
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        return build(kind, value, f"{key}.")
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple:
        items = merge([], _parsed(value, key))
        items = [items] if isinstance(items, str) else items
        if not isinstance(items, list | tuple):
            raise MelismaError(f"{key} must be a list, not {value!r}.")
        return tuple(_value(arguments[0], item, f"{key}.{index}") for index, item in enumerate(items))
    if origin is dict:
        entries = _parsed(value, key)
        if not isinstance(entries, Mapping):
            raise MelismaError(f"{key} must map names to values, as in {key}.NAME=VALUE.")
        return {str(name): _value(arguments[1], item, f"{key}.{name}") for name, item in entries.items()}
    return _scalar(kind, value, key)


def _scalar(kind: Any, value: Any, key: str) -> Any:
    options = typing.get_args(kind)
    if type(None) in options and isinstance(value, _Typed) and value in {"null", "None"}:
        return None
    if str in (kind, *options) and isinstance(value, str):
        # Text stays text, even where it looks like an interpolation. json5 leaves an escaped emoji in two halves.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if isinstance(value, str):
        value = float(value) if re.fullmatch(r"\d+(\.0*)?[eE]\+?\d{1,2}|\d+\.0+", value) else str(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    holder = dataclasses.make_dataclass("Holder", [("value", kind)])
    try:
        if not isinstance(value, Mapping | list) and "${" not in str(value):
            return OmegaConf.merge(OmegaConf.structured(holder), {"value": value}).value
    except (OmegaConfBaseException, OverflowError):
        pass
    wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    description = wanted.get(options[0] if options else kind) or f"one of {', '.join(map(str, options))}"
    raise MelismaError(f"{key} must be {description}, not {value!r}.")


def _parsed(value: Any, key: str) -> Any:
    try:
        return yaml.safe_load(str(value)) if isinstance(value, _Typed) else value
    except yaml.YAMLError as error:
        raise MelismaError(f"Cannot read the value of {key}: {first_line(error)}.") from None


def _check_range(value: Any, field: "dataclasses.Field[Any]", key: str) -> None:
    if value is None or "range" not in field.metadata:
        return
    low, high = field.metadata["range"]
    if not low <= value <= high or value == math.inf:
        lower = "above 0" if 0 < low < 1e-9 else f"at least {low:g}"
        raise MelismaError(f"{key} must be {lower}{f' and at most {high:g}' if high < math.inf else ''}, not {value}.")


def _unknown_key(key: str) -> MelismaError:
    def likeness(known: str) -> float:
        pairs = ((key, known), (key.rpartition(".")[2], known.rpartition(".")[2]))
        same_section = key.rpartition(".")[0] == known.rpartition(".")[0] != ""
        return sum(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs) + 0.5 * same_section

    nearest = max((known for known, _ in flatten(dataclasses.asdict(Config()))), key=likeness)
    return MelismaError(f"There is no setting {key}. Did you mean {nearest}?")

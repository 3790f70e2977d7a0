"""Plain data to settings dataclasses. pydantic checks keys, types and ranges; this file words its complaints."""

import dataclasses
import difflib
import functools
import re
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from melisma.config import Config, as_tree
from melisma.config.fields import TINY
from melisma.config.trees import flatten
from melisma.config.versions import CONFIG_FORMAT
from melisma.errors import MelismaError, first_line

T = TypeVar("T")

RULES = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
WANTED = {"int": "a whole number", "float": "a number", "bool": "true or false", "string": "text", "tuple": "a list"}
RANGE_ERRORS = {"greater_than_equal", "less_than_equal", "finite_number"}
WHOLE_NUMBER = r"\d+(\.0*)?[eE]\+?\d{1,2}"  # such as 1e3, which YAML takes for text


class Typed(str):
    """A value from the command line, which only its field's type can tell from a list or a null."""


def build(cls: type[T], tree: Any, prefix: str = "") -> T:
    """An instance of a settings dataclass from plain data, with every key, type and range checked."""
    data = as_data(cls, tree, prefix.rstrip("."))
    try:
        return _adapter(typing.cast(Any, cls)).validate_python([data])[0]
    except ValidationError as failure:
        errors = failure.errors()
        error = next((each for each in errors if each["type"] == "unexpected_keyword_argument"), errors[0])
        raise MelismaError(_explain(error, cls, prefix)) from None


@functools.cache
def _adapter(cls: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[cls], config=RULES)  # a bare dataclass takes no config


_field_types: Callable[[Any], dict[Any, Any]] = functools.cache(typing.get_type_hints)


def as_data(kind: Any, value: Any, key: str = "") -> Any:
    """What a person meant by a value for a field of this `kind`, whether they typed it or wrote it in YAML."""
    origin, options = typing.get_origin(kind), typing.get_args(kind)
    is_section = dataclasses.is_dataclass(kind)
    if isinstance(value, Typed) and (is_section or origin in {tuple, dict}):
        try:
            value = yaml.safe_load(str(value))
        except yaml.YAMLError as error:
            raise MelismaError(f"Cannot read the value of {key}: {first_line(error)}.") from None
    if origin is tuple:
        value = [value] if isinstance(value, str) else value
        if isinstance(value, Mapping):  # items by number, to be laid over a list
            return {str(index): as_data(options[0], item, f"{key}.{index}") for index, item in value.items()}
        if isinstance(value, list | tuple):
            return [as_data(options[0], item, f"{key}.{index}") for index, item in enumerate(value)]
    if isinstance(value, Mapping) and (is_section or origin is dict):
        return {
            str(name): as_data(
                _field_types(kind).get(name) if is_section else options[1], item, f"{key}.{name}".lstrip(".")
            )
            for name, item in value.items()
        }
    if isinstance(value, Typed) and type(None) in options and value in {"null", "None"}:
        return None
    if isinstance(value, bool) and kind is not bool:  # `consent: yes` is text, and `batch_size: yes` no number
        return str(value)
    if isinstance(value, str) and str not in (kind, *options) and re.fullmatch(WHOLE_NUMBER, value):
        return float(value)
    # json5 leaves an escaped emoji in two halves.
    return (
        value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass") if isinstance(value, str) else value
    )


def _explain(error: Mapping[str, Any], cls: Any, prefix: str) -> str:
    path, kind, value = error["loc"][1:], error["type"], error["input"]
    key = (prefix + ".".join(map(str, path))).rstrip(".")
    if kind == "unexpected_keyword_argument":
        key = next(flatten(value, key))[0]
        if old := next((old for old in CONFIG_FORMAT.renamed if f"{key}.".startswith(f"{old}.")), None):
            return f"The setting {old} is now called {old.rpartition('.')[0]}.{CONFIG_FORMAT.renamed[old]}."
        return f"There is no setting {key}. Did you mean {_nearest_key(key)}?"
    if kind == "missing":
        return f"The setting {key} is missing."
    section, limits = _field_at(cls, path)
    if kind == "dataclass_type":
        return f"{key} is a section. Set its keys: {', '.join(_field_types(section))}."
    if kind == "dict_type":
        return f"{key} must map names to values, as in {key}.NAME=VALUE."
    if kind in RANGE_ERRORS and limits:
        lower = "above 0" if limits["ge"] == TINY else f"at least {limits['ge']:g}"
        upper = f" and at most {limits['le']:g}" if "le" in limits else ""
        return f"{key} must be {lower}{upper}, not {value}."
    choices = f"one of {', '.join(typing.get_args(section))}" if kind == "literal_error" else "a finite number"
    return f"{key} must be {WANTED.get(kind.partition('_')[0], choices)}, not {value!r}."


def _field_at(kind: Any, path: Sequence[str | int]) -> tuple[Any, Mapping[str, Any]]:
    """The type and the limits of the field at the end of `path`."""
    limits: Mapping[str, Any] = {}
    for part in path:
        if dataclasses.is_dataclass(kind):
            kind, limits = _field_types(kind)[part], kind.__dataclass_fields__[str(part)].metadata
        else:
            kind = typing.get_args(kind)[0]
    return kind, limits


def _nearest_key(key: str) -> str:
    def likeness(known: str) -> float:
        pairs = ((key, known), (key.rpartition(".")[2], known.rpartition(".")[2]))
        same_section = key.rpartition(".")[0] == known.rpartition(".")[0] != ""
        return sum(difflib.SequenceMatcher(None, *pair).ratio() ** 2 for pair in pairs) + 0.5 * same_section

    return max((known for known, _ in flatten(as_tree(Config()))), key=likeness)

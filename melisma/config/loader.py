"""Reading settings from files and `key=value` overrides, and refusing wrong ones before any work."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import json5
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from melisma.config import Config, as_tree
from melisma.config.trees import Tree, merge
from melisma.config.validation import Typed, as_data, build
from melisma.config.versions import CONFIG_FORMAT
from melisma.errors import MelismaError, first_line
from melisma.io.paths import real_path
from melisma.io.text import read_text

SHIPPED = Path(__file__).parent.parent / "configs"
MAX_FILE_BYTES = 1 << 20


def load_config(file: str | Path | None = None, overrides: Sequence[str] = ()) -> Config:
    return configure(read_config(Path(file)) if file else {}, overrides)


def configure(tree: Tree, overrides: Sequence[str] = ()) -> Config:
    """The defaults, then `tree`, then the overrides."""
    given = as_data(Config, tree)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise MelismaError(f"Cannot read {override!r} as a setting. Write key=value, such as train.max_steps=500.")
        value: Any = Typed(text)
        for part in reversed(key.strip().split(".")):
            value = {part: value}
        given = merge(given, as_data(Config, value))
    if "given" in given:
        raise MelismaError("There is no setting given.")
    return dataclasses.replace(build(Config, merge(as_tree(Config()), given)), given=given)


def dump_config(config: Config) -> Tree:
    """What `RUN/config.json` holds; it loads as a config again."""
    return CONFIG_FORMAT.stamped(as_tree(config))


def read_settings(file: Path) -> Tree:
    """What a config states, checked."""
    try:
        return load_config(file).given
    except MelismaError as error:
        raise MelismaError(str(error) if str(file) in str(error) else f"Cannot use {file}. {error}") from None


def read_config(file: Path, children: tuple[Path, ...] = ()) -> Tree:
    """A file laid over its `base_config`, which lies beside it or is one of the shipped configs."""
    if real_path(file) in children:
        raise MelismaError(f"{file} is its own base_config. Break the loop.")
    stated = read_tree(file)
    try:
        tree = CONFIG_FORMAT.upgrade(CONFIG_FORMAT.stamped(stated))  # one that a person wrote need not state a version
    except (MelismaError, ValueError) as error:
        raise MelismaError(f"Cannot use {file}: {first_line(error)}.") from None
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

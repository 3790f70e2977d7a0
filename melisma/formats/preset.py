"""A conversion's settings as a file, to be used again on other songs."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from melisma.config import conversion
from melisma.config.loader import read_tree
from melisma.config.versions import Format
from melisma.errors import MelismaError, first_line
from melisma.io.ownership import check_replaceable, mark_written
from melisma.io.text import write_json

FORMAT = Format()
# All but a stream's timing, a clip of someone's voice, and the lead's own melody.
KEYS = tuple(key for key in conversion.KEYS if key not in {"reference", "pitch", "block_ms", "lookahead_ms"})


def save_preset(path: str | Path, settings: Mapping[str, Any], overwrite: bool = False) -> None:
    """It replaces only a preset, and one that was edited only if it is to `overwrite`."""
    check_preset_name(path := Path(path), overwrite)
    stored = _with_files(_checked(settings), lambda file: _relative(file, path.parent))
    write_json(path, FORMAT.stamped({"preset": stored}))
    mark_written(path)


def check_preset_name(path: Path, overwrite: bool) -> None:
    try:
        is_other = path.exists() and path.stat().st_size > 0 and "preset" not in read_tree(path)
    except MelismaError:
        is_other = True
    if is_other:
        raise MelismaError(f"{path} is not a preset, and would be lost. Choose another name.")
    check_replaceable([path], overwrite)


def load_preset(path: str | Path) -> dict[str, Any]:
    """For `voice.convert_file(song, output, **preset)`. The files that it names are found from its own folder."""
    tree = read_tree(Path(path))
    try:
        tree = FORMAT.upgrade(tree)
        if list(tree) != ["preset"] or not isinstance(tree["preset"], dict):
            raise ValueError("its settings are not under the key preset")
        return _with_files(_checked(tree["preset"]), lambda file: os.path.normpath(Path(path).parent / file))
    except (ValueError, MelismaError) as error:
        raise MelismaError(f"Cannot use the preset {path}: {first_line(error)}.") from None


def _with_files(settings: dict[str, Any], renamed: Callable[[str], str]) -> dict[str, Any]:
    def harmony(text: str) -> str:
        part, is_file, singer = conversion.split_harmony(text)
        return ":".join(filter(None, [renamed(part), singer])) if is_file else text

    sections = {"sections": renamed(str(settings["sections"]))} if settings.get("sections") else {}
    return settings | sections | ({"harmony": list(map(harmony, settings["harmony"]))} if "harmony" in settings else {})


def _relative(file: str, folder: Path) -> str:
    try:
        return Path(os.path.relpath(file, folder)).as_posix()
    except ValueError:
        raise MelismaError(
            f"A preset cannot name {file}, which is on another drive. Copy it beside the preset."
        ) from None


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := sorted(map(str, set(settings) - set(KEYS))):
        raise MelismaError(f"A preset has no {unknown[0]}. It may hold: {', '.join(KEYS)}.")
    checked = vars(conversion.Settings.of(settings))
    if isinstance(singer := checked["singer"], Mapping):
        singer = ",".join(f"{name}:{share}" for name, share in singer.items())
    if not isinstance(singer, str | int | float | None):
        raise MelismaError("A preset's singer must be a name or a blend.")
    return {key: str(singer) if key == "singer" else checked[key] for key in KEYS if settings.get(key) is not None}

"""A conversion's settings as a file, to be used again on other songs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from melisma.config import conversion
from melisma.config.loader import read_tree
from melisma.config.versions import Format
from melisma.errors import MelismaError, first_line
from melisma.io.ownership import check_replaceable, mark_written
from melisma.io.text import write_json

FORMAT = Format()
# The settings that name no file, and do not belong to a stream.
KEYS = tuple(key for key in conversion.KEYS if key not in {"reference", "pitch", "block_ms", "lookahead_ms"})


def save_preset(path: str | Path, settings: Mapping[str, Any], overwrite: bool = False) -> None:
    """It replaces only a preset, and one that was edited only if it is to `overwrite`."""
    check_preset_name(path := Path(path), overwrite)
    write_json(path, FORMAT.stamped({"preset": _checked(settings)}))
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
    """For `voice.convert_file(song, output, **preset)`."""
    tree = read_tree(Path(path))
    try:
        tree = FORMAT.upgrade(tree)
        if list(tree) != ["preset"] or not isinstance(tree["preset"], dict):
            raise ValueError("its settings are not under the key preset")
        return _checked(tree["preset"])
    except (ValueError, MelismaError) as error:
        raise MelismaError(f"Cannot use the preset {path}: {first_line(error)}.") from None


def _checked(settings: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := sorted(map(str, set(settings) - set(KEYS))):
        raise MelismaError(f"A preset has no {unknown[0]}. It may hold: {', '.join(KEYS)}.")
    checked = vars(conversion.Settings.of(settings))
    if isinstance(singer := checked["singer"], Mapping):
        singer = ",".join(f"{name}:{share}" for name, share in singer.items())
    if not isinstance(singer, str | int | float | None):
        raise MelismaError("A preset's singer must be a name or a blend.")
    return {key: str(singer) if key == "singer" else checked[key] for key in KEYS if settings.get(key) is not None}

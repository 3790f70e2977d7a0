"""A conversion's settings as a file, to be used again on other songs."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from melisma.config import conversion
from melisma.config.conversion import Settings
from melisma.config.loader import read_tree
from melisma.config.versions import Format
from melisma.errors import MelismaError, first_line
from melisma.formats.named_files import rename_files, singer_file
from melisma.io.console import log
from melisma.io.ownership import check_replaceable, new_files
from melisma.io.text import write_json

FORMAT = Format()
# All but a stream's timing, a clip of someone's voice, and the lead's own melody.
KEYS = tuple(key for key in conversion.KEYS if key not in {"reference", "pitch", "block_ms", "lookahead_ms"})


def save_preset(
    path: str | Path, settings: Mapping[str, Any], overwrite: bool = False, singers: Collection[str] = ()
) -> None:
    """It replaces only a preset, and one that was edited only if it is to `overwrite`.

    A harmony's singer who is among the voice's `singers` is never taken for a file.
    """
    check_preset_name(path := Path(path), overwrite)

    def file(name: str) -> str:
        return _relative(name, path.parent)

    def singer(name: str) -> str:
        return file(name) if singer_file(name, singers) or Path(name).is_absolute() else name

    stored = _as_given(rename_files(_checked(settings), file, singer), settings)
    with new_files([path], overwrite) as staged:
        write_json(staged[path], FORMAT.stamped({"preset": stored}))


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
    tree, folder = read_tree(Path(path)), Path(path).parent

    def file(name: str) -> str:
        return os.path.normpath(folder / name)

    def singer(name: str) -> str:
        if (found := singer_file(file(name))) and ("/" in name or found.path.is_file()):
            return file(name)
        if not found and singer_file(name):  # as presets were saved before their singers' paths were their own
            log.warning(f"{name} is not beside the preset {path}, so that of the current folder is taken.")
        return name

    try:
        tree = FORMAT.upgrade(tree)
        if list(tree) != ["preset"] or not isinstance(tree["preset"], dict):
            raise ValueError("its settings are not under the key preset")
        return _as_given(rename_files(_checked(tree["preset"]), file, singer), tree["preset"])
    except (ValueError, MelismaError) as error:
        raise MelismaError(f"Cannot use the preset {path}: {first_line(error)}.") from None


def _relative(file: str, folder: Path) -> str:
    """A bare word gets "./", which tells it from a singer's name."""
    try:
        name = Path(os.path.relpath(file, folder)).as_posix()
    except ValueError:
        raise MelismaError(
            f"A preset cannot name {file}, which is on another drive. Copy it beside the preset."
        ) from None
    return name if "/" in name or (Path(name).suffix and not Path(file).is_dir()) else f"./{name}"


def _checked(given: Mapping[str, Any]) -> Settings:
    if unknown := sorted(map(str, set(given) - set(KEYS))):
        raise MelismaError(f"A preset has no {unknown[0]}. It may hold: {', '.join(KEYS)}.")
    if isinstance(singer := given.get("singer"), Mapping):
        singer = ",".join(f"{name}:{share}" for name, share in singer.items())
    if not isinstance(singer, str | int | float | None):
        raise MelismaError("A preset's singer must be a name or a blend.")
    return Settings.of({**given, "singer": None if singer is None else str(singer)})


def _as_given(settings: Settings, given: Mapping[str, Any]) -> dict[str, Any]:
    """Only the settings that were `given`, so that the others stay open."""
    values = vars(settings) | {"harmony": list(settings.harmony)}
    return {key: values[key] for key in KEYS if given.get(key) is not None and values[key] is not None}

"""A conversion's settings as a file, to be used again on other songs."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from melisma.config.loader import read_tree
from melisma.config.validation import build
from melisma.config.versions import Format
from melisma.errors import MelismaError, first_line
from melisma.io.ownership import check_replaceable, mark_written
from melisma.io.text import write_json

FORMAT = Format()


@dataclass(frozen=True)
class Preset:
    """The keywords of `Voice.convert_file` that name no file. Their values are checked by the conversion."""

    singer: str | None = None
    shift: float | str | None = None
    tune: str | None = None
    formant: float | None = None
    gate: float | str | None = None
    excitation: str | None = None
    sharpen: float | None = None
    contrast: float | None = None
    steps: int | None = None
    sampler: str | None = None
    temperature: float | None = None
    guidance: float | None = None
    centring: float | None = None
    seed: int | None = None
    separate: bool | None = None
    vocal_db: float | None = None
    reverb: float | None = None
    keep_backing: bool | None = None


KEYS = tuple(field.name for field in fields(Preset))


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
    if isinstance(singer := settings.get("singer"), Mapping):
        settings = {**settings, "singer": ",".join(f"{name}:{share}" for name, share in singer.items())}
    return {key: value for key, value in asdict(build(Preset, settings)).items() if value is not None}

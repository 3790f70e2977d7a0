"""The name that a voice was given in a studio. It lies in the voice's folder, or in its run."""

from pathlib import Path

from melisma.config.stored import stored_settings
from melisma.config.versions import Format
from melisma.io.runs import is_run
from melisma.io.text import write_json

FILE_NAME, FORMAT = "title.json", Format()
MAX_LENGTH = 80


def read_title(folder: Path) -> str | None:
    for place in [folder, *filter(is_run, [folder.parent])]:
        if (place / FILE_NAME).is_file():
            with stored_settings(place / FILE_NAME, "voice") as tree:
                return " ".join(str(FORMAT.upgrade(tree).get("title") or "").split())[:MAX_LENGTH] or None
    return None


def write_title(folder: Path, title: str | None) -> None:
    if title:
        write_json(folder / FILE_NAME, FORMAT.stamped({"title": title}))

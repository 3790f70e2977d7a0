"""Which recordings there are, and whose."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from melisma.audio.folders import audio_files
from melisma.data.layouts import singers_by_layout
from melisma.io.text import composed


@dataclass(frozen=True)
class Recording:
    singer: str
    name: str  # its path within the folder that was named
    path: Path
    collection: str = ""  # the named folder that it is in, if the data comes in several


def find_recordings(
    folder: Path,
    singer: str | None = None,
    collection: str = "",
    layout: str | None = None,
    by_folder: Mapping[str, str] | None = None,
) -> list[Recording]:
    """Without a `layout`, each first-level folder is a singer, and audio directly in `folder` is one named after it.

    `by_folder` names the singers of some first-level folders, and `singer` that of all else.
    """
    recordings, prefix, files = [], f"{collection}_" if collection else "", audio_files(folder)
    for path, owner in (singers_by_layout(layout, folder, files) if layout else dict.fromkeys(files, singer)).items():
        relative = path.relative_to(folder)
        owner = (by_folder or {}).get(relative.parts[0], owner)
        owner = owner or (relative.parts[0] if len(relative.parts) > 1 else folder_name(folder))
        recordings.append(Recording(composed(prefix + owner), composed(prefix + relative.as_posix()), path, collection))
    return recordings


def folder_name(folder: Path) -> str:
    return (folder.resolve() if folder.name in {"", ".."} else folder).name or "singer"

"""Finding a shared voice or vocoder: in its own folder, in its run's, or on the Hugging Face hub."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from melisma.errors import MelismaError
from melisma.io.atomic import last_whole
from melisma.io.hub import Located, download, is_hub_id

BASE = "base"  # names the base model that comes with Melisma


def means_hub(name: str) -> bool:
    """An owner/name whose first part is a folder here, or is where runs go, is a path with a slip in it."""
    return is_hub_id(name) and not Path(name).parent.is_dir() and Path(name).parts[0] != "runs"


def locate_shared(
    name: str | Path, what: str, files: Sequence[str], is_whole: Callable[[Path], bool], revision: str | None = None
) -> Located:
    """A voice or a vocoder, as `what` says: its own folder, the folder of the run that made it, or a hub id."""
    path = Path(name).expanduser()
    if revision is None:
        for folder in map(last_whole, (path / what, path)):
            if is_whole(folder):
                return Located(folder, None)
        if path.exists():
            raise MelismaError(f"{name} holds no {what} (a config.json with its weights). Name a folder that does.")
        if isinstance(name, Path) or not means_hub(name):
            raise MelismaError(f"There is no {what} folder {name}. Check the path.")
    try:
        found = download(str(name), revision, files, is_whole)
    except MelismaError:
        raise MelismaError(
            f"There is no {what} folder {name}. Check the path.\n"
            "If you meant a hub id, it could not be fetched: check the name and the connection, or run hf auth login."
        ) from None
    if not is_whole(found.folder):
        raise MelismaError(f"{name} on the hub is not a {what} that Melisma reads: it lacks a config or weights.")
    return found


def is_pinned(name: str, revision: str | None) -> bool:
    """Whether the two can mean nothing but a commit on the hub."""
    return is_hub_id(name) and re.fullmatch(r"\w[\w.-]*", revision or "") is not None

"""Finding the audio files in a folder, among whatever else operating systems and editors leave there."""

import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path

from melisma.audio.reading import AUDIO_SUFFIXES
from melisma.errors import MelismaError
from melisma.io.paths import real_path
from melisma.io.text import composed

LITTER_FOLDERS = frozenset({"__MACOSX", "$RECYCLE.BIN", "System Volume Information", "@eaDir"})
MAX_NAME_BYTES = 200


def audio_files(folder: Path, skip: Path | None = None) -> list[Path]:
    """Every audio file at any depth, in a fixed order, leaving out hidden files and the folder `skip`."""
    if not folder.is_dir():
        problem = f"{folder} is a file, not a folder" if folder.exists() else f"There is no folder {folder}"
        raise MelismaError(f"{problem}. Name the folder that holds the recordings.")
    found: list[Path] = []
    others: Counter[str] = Counter()
    for path in sorted(_files(folder, skip), key=lambda path: (path.parent.parts, path.name)):
        if path.suffix.lower() in AUDIO_SUFFIXES:
            found.append(path)
        else:
            others[path.suffix.lower() or "without an extension"] += 1
    if not found:
        held = "only other files: " + ", ".join(f"{n} {kind}" for kind, n in others.most_common(5))
        raise MelismaError(
            f"There is no audio in {folder}: it {f'holds {held}' if others else 'is empty'}.\n"
            "Put wav, flac, mp3, m4a, ogg, opus or aiff files there."
        )
    return found


def _files(folder: Path, skip: Path | None) -> Iterator[Path]:
    """Links to folders are followed last, and only to what has not been seen and does not hold `folder` itself."""
    seen, starts = {*real_path(folder).parents, *([real_path(skip)] if skip else [])}, deque([folder])
    while starts:
        for parent, folders, names in os.walk(starts.popleft()):
            if (real := real_path(Path(parent))) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if name[0] != "." and name not in LITTER_FOLDERS)
            starts += (path for name in folders if (path := Path(parent, name)).is_symlink())
            yield from (Path(parent, name) for name in names if name[0] != ".")


def flat_names(files: Sequence[Path], folder: Path) -> list[str]:
    """A name for each file in one flat folder: its own without the extension, and more of its path if they clash."""

    def spellings(path: Path) -> list[str]:
        relative = path.relative_to(folder)
        longer = [" - ".join(relative.with_suffix("").parts), " - ".join(relative.parts)]
        return [path.stem, *(name for name in longer if len(os.fsencode(name)) <= MAX_NAME_BYTES)]

    def key(name: str) -> str:
        return composed(name).casefold()

    claims = Counter(name for path in files for name in set(map(key, spellings(path))))
    names = []
    for path in files:
        name = next((name for name in spellings(path) if claims[key(name)] == 1), None)
        number = 0
        while name is None:
            number += 1
            if not claims[key(numbered := f"{path.stem} ({number})")]:
                name, claims[key(numbered)] = numbered, 2
        names.append(name)
    return names

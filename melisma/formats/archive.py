"""A voice as one zip file. An archive may be a stranger's, so only a voice's own file names are ever written."""

import re
import shutil
import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

from melisma.errors import MelismaError, first_line
from melisma.formats.provenance import read_provenance
from melisma.formats.title import read_title, write_title
from melisma.formats.voice import ENTRIES, OWN_FILES, load_bundle, voice_files
from melisma.io.atomic import atomic
from melisma.io.ownership import check_replaceable, new_files, new_folder
from melisma.io.tensors import CONFIG, WEIGHTS

MAX_MEGABYTES, MAX_ENTRIES = 2000, 1000  # unpacked
ENCODER_FILE = rf"encoders/[0-7]/(config\.json|preprocessor_config\.json|fingerprint\.json|{re.escape(WEIGHTS)})"
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)  # RuntimeError: a password


def pack_voice(voice: str | Path, archive: Path, overwrite: bool = False) -> None:
    if archive.suffix.lower() != ".zip" or archive.is_dir():
        raise MelismaError(f"{archive} must be a file whose name ends in .zip.")
    check_replaceable([archive], overwrite)
    bundle = load_bundle(voice)
    bundle.encoder_folders()
    with TemporaryDirectory() as folder, new_files([archive], overwrite) as staged, atomic(staged[archive]) as scratch:
        bundle.copy_to(Path(folder))
        write_title(Path(folder), read_title(bundle.folder))
        with zipfile.ZipFile(scratch, "w") as packed:
            for file in voice_files(Path(folder)):
                packed.write(file, file.relative_to(folder).as_posix())


def unpack_voice(archive: Path, folder: Path, max_megabytes: float = MAX_MEGABYTES, overwrite: bool = False) -> None:
    """The folder appears only once it has loaded as a voice."""
    try:
        with zipfile.ZipFile(archive) as packed, new_folder(folder, "voice", overwrite, ENTRIES) as scratch:
            for name, entry in _voice_entries(packed, max_megabytes).items():
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                # zipfile stops at the size that an entry states, and a link's entry becomes a plain file.
                with packed.open(entry) as source, (scratch / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
            _check_loads(scratch)
    except DAMAGE as error:
        raise MelismaError(
            f"Cannot import {archive.name}: {first_line(error)}. Give the zip file of a voice."
        ) from None


def _voice_entries(packed: zipfile.ZipFile, max_megabytes: float) -> dict[str, zipfile.ZipInfo]:
    """By their names within the voice, which may lie in a folder of the archive."""
    entries = packed.infolist()
    if len(entries) > MAX_ENTRIES or sum(each.file_size for each in entries) > max_megabytes * 2**20:
        raise ValueError(f"it holds more than {max_megabytes:g} MB or {MAX_ENTRIES} files")
    named = {each.filename.replace("\\", "/"): each for each in entries}
    if any(name.startswith("/") or ".." in name.split("/") for name in named):
        raise ValueError("it names a file outside its own folder")
    homes = [name.removesuffix(WEIGHTS) for name in named if name.rpartition("/")[2] == WEIGHTS]
    if (home := min((each for each in homes if each + CONFIG in named), key=len, default=None)) is None:
        raise ValueError(f"it holds no {CONFIG} with its {WEIGHTS}")
    own = {name.removeprefix(home): entry for name, entry in named.items() if name.startswith(home)}
    own = {name: entry for name, entry in own.items() if name in OWN_FILES or re.fullmatch(ENCODER_FILE, name)}
    if any(entry.compress_type not in {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED} for entry in own.values()):
        raise ValueError("it is not stored or deflated")  # zipfile unpacks the other methods without any bound
    return own


def _check_loads(folder: Path) -> None:
    try:
        bundle = load_bundle(folder)
        bundle.encoder_folders()
        bundle.vocoder()
        read_provenance(folder)
        read_title(folder)
    except MelismaError as error:
        raise ValueError(first_line(error).replace(f"{folder}/", "").replace(str(folder), "it")) from None

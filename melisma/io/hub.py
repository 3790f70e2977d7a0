"""Finding a pretrained model or a shared voice, in a folder or on the Hugging Face hub."""

import errno
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from melisma.errors import DownloadError, MelismaError
from melisma.io.atomic import last_whole
from melisma.io.console import log

SETTINGS_FILES = ("*.json", "*.txt")
# In order of preference. A wider pattern would also fetch copies such as model.fp32.safetensors.
WEIGHT_FILES = (("model.safetensors",), ("model-?????-of-?????.safetensors",), ("pytorch_model.bin",))
RECOGNIZER_PLACE = "recognizer"  # within the folder of the run that trained it
DOWNLOADING = "is_download"  # marks a line of the log, which a page shows while it waits
NOT_THERE = (401, 403, 404)
SIZES = {"openai/whisper-base": ", a speech encoder of 290 MB"}


@dataclass(frozen=True)
class Located:
    folder: Path
    revision: str | None  # the hub's commit; None for a folder of the user's


def is_hub_id(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9][\w.-]*/\w[\w.-]*", name, re.ASCII) is not None


def locate_model(name: str, revision: str | None = None) -> Located:
    """A `transformers` model. A name with a revision always means the hub, whatever folders lie about."""
    if revision is None and (folder := last_whole(Path(name).expanduser())).is_dir():
        within = last_whole(folder / RECOGNIZER_PLACE)
        return Located(within if _is_whole_model(within) else folder, None)
    if not is_hub_id(name):
        raise MelismaError(
            f"There is no model folder {name}. Check the path, or give a hub id like openai/whisper-base."
        )
    for weights in WEIGHT_FILES:
        found = download(name, revision, (*SETTINGS_FILES, *weights), _is_whole_model)
        if _is_whole_model(found.folder):
            return found
    raise MelismaError(f"{name} has no config.json and weights that transformers loads. Name another model.")


def newest_commit(name: str) -> str:
    """Of a model's main branch, for the price of its config alone."""
    return str(download(name, None, ["config.json"], lambda folder: (folder / "config.json").is_file()).revision)


def download(name: str, revision: str | None, patterns: Sequence[str], is_whole: Callable[[Path], bool]) -> Located:
    """Use the copy that an earlier download left if it is whole, so that nothing waits for the network twice."""
    from huggingface_hub import constants, is_offline_mode, model_info, snapshot_download

    def snapshot(offline: bool) -> Located:
        folder = snapshot_download(name, revision=revision, allow_patterns=list(patterns), local_files_only=offline)
        return Located(Path(folder), Path(folder).name)

    try:
        if is_whole((cached := snapshot(offline=True)).folder):
            return cached
    except (OSError, ValueError):
        pass
    if not is_offline_mode():
        log.info(f"Downloading {name}{SIZES.get(name, '')}. That happens only once.", extra={DOWNLOADING: True})
    try:
        model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)  # its own first call waits for ever
        return snapshot(offline=False)
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise DownloadError(name, _cause(error)) from None


def _cause(error: BaseException) -> str:
    """The client's own words are a stack of class names and addresses."""
    causes = [error]
    while cause := causes[-1].__cause__:
        causes.append(cause)
    if status := next(filter(None, (getattr(getattr(each, "response", None), "status_code", 0) for each in causes)), 0):
        return f"the hub {'has nothing of that name that you may read' if status in NOT_THERE else 'failed'}: {status}"
    if isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EACCES, errno.EROFS}:
        return str(error.strerror).lower()
    return "the hub could not be reached, or stopped answering"


def _is_whole_model(folder: Path) -> bool:
    shards = list(folder.glob("model-*-of-*.safetensors"))
    all_shards = bool(shards) and len(shards) == int(shards[0].stem.rpartition("-")[2])
    one_file = (folder / "model.safetensors").is_file() or (folder / "pytorch_model.bin").is_file()
    return (folder / "config.json").is_file() and (one_file or all_shards)

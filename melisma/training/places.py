"""Where a run lies, where its recordings and its starting weights are, and what it has stored."""

import shlex
from pathlib import Path

from melisma.audio.folders import audio_files
from melisma.config import Config, DataConfig
from melisma.config.loader import read_settings
from melisma.config.trees import Tree
from melisma.config.validation import build
from melisma.data.cache import has_seen
from melisma.data.discovery import folder_name
from melisma.errors import MelismaError
from melisma.formats.hub import BASE, means_hub
from melisma.io.paths import real_path
from melisma.io.runs import is_run
from melisma.io.tensors import CONFIG

SCRATCH, BUILT_IN_RUN = "scratch", "built-in"
OVERRIDES = "overrides.json"  # within a run: what its user set, as against what was chosen for them
LEARNT = "takes.json"  # in the voice of an earlier round of a studio's job: the takes that it has learnt from
PROGRESS = "logs/progress.json"  # for a program that watches the run
RUN_FILES = (
    *("config.json", "voice", "cache", "checkpoints", "logs", "samples", "skipped"),
    *(OVERRIDES, "metrics.jsonl", "data_report.html", "data_report.json"),
)
OWN_WEIGHTS = ("voice", "vocoder", "recognizer", "checkpoints")  # within a run


def run_folder(config: Config, default_name: str = BUILT_IN_RUN) -> Path:
    named = _first_folder(config.data)
    return Path(config.run.dir or Path("runs", folder_name(Path(named)) if named else default_name)).expanduser()


def stored_settings(run: Path, file: str = CONFIG) -> Tree:
    return read_settings(run / file) if is_run(run) and (run / file).is_file() else {}


def stored_data(run: Path) -> DataConfig | None:
    """The data settings of an earlier run in this folder."""
    return build(DataConfig, tree.get("data", {}), "data.") if (tree := stored_settings(run)) else None


def has_begun(run: Path) -> bool:
    return any(run.glob("checkpoints/step-*")) and is_run(run) and (run / CONFIG).is_file()


def earlier_run(run: Path, checkpoint: str | None) -> Path | None:
    """The run itself if it has begun, or else the one that a `checkpoint` to resume from belongs to."""
    other = Path(checkpoint).expanduser().absolute().parents[:2] if checkpoint else ()
    return next(filter(has_begun, [run, *other]), None)


def is_same_source(stored: DataConfig, named: DataConfig) -> bool:
    """Whether the recordings that are `named`, if any are, lie where the stored ones did."""
    then, now = _first_folder(stored), _first_folder(named)
    return not now or bool(then and real_path(Path(then)) == real_path(Path(now).expanduser()))


def located(config: Config, run: Path, is_named: bool) -> Tree:
    """The recordings' folders, as absolute paths that hold from any folder."""

    def absolute(folder: str) -> str:
        path = Path(folder).expanduser()
        if not path.exists():
            raise MelismaError(f"There is no folder {folder}. Name the folder that holds the recordings.")
        if real_path(run).is_relative_to(real_path(path)):
            raise MelismaError(f"The run's folder, {run}, would lie among the recordings. Choose another with --out.")
        return str(path.absolute())

    data = config.data
    folders = {
        "recordings": data.recordings and absolute(data.recordings),
        "collections": {name: absolute(folder) for name, folder in data.collections.items()},
        "valid_sets": {name: absolute(folder) for name, folder in data.valid_sets.items()},
        "rooms": data.rooms and str(Path(data.rooms).expanduser().absolute()),
    }
    if not is_named and (stored := stored_data(run)):
        _check_same_recordings(run, stored, data)
    return {"data": folders}


def checked_start(named: str | None, run: Path, began: str | None = None) -> str | None:
    """What `--from` names, with a folder as an absolute path. A run that `began` from something keeps to that."""
    if not named:
        return None
    path = Path(named).expanduser()
    # A folder that is called base or scratch is meant only if it holds weights, and is not the run itself.
    holds_weights = any((path / name / CONFIG).exists() for name in ("", "voice")) and real_path(path) != real_path(run)
    if path.exists() and (named not in {BASE, SCRATCH} or holds_weights):
        start, home = real_path(path), real_path(run)
        if start == home or any(start.is_relative_to(home / name) for name in OWN_WEIGHTS):
            raise MelismaError(
                f"A run cannot be fine-tuned from itself, and {path} is part of {run}.\n"
                "Leave out --from to go on with it, or choose another --out."
            )
        named = str(path.absolute())
    if began and is_there(began) and _weights_folder(began) != _weights_folder(named):
        raise MelismaError(
            f"{run} has already begun, from {began}, so it cannot start from {named}.\n"
            "Choose another --out, or leave out --from to go on with it."
        )
    return began if began and not is_there(named) else named


def is_there(start: str) -> bool:
    return start in {BASE, SCRATCH} or Path(start).exists() or means_hub(start)


def _weights_folder(name: str) -> Path:
    """A run and the voice in it are one starting point."""
    path = Path(name) if name in {BASE, SCRATCH} else real_path(Path(name))
    return path.parent if path.name in OWN_WEIGHTS else path


def _first_folder(data: DataConfig) -> str | None:
    return data.recordings or next(iter(data.collections.values()), None)


def _check_same_recordings(run: Path, stored: DataConfig, data: DataConfig) -> None:
    """A run that is named after its recordings' folder must not take another folder of that name for them."""
    then, now = _first_folder(stored), _first_folder(data)
    if is_same_source(stored, data):
        return
    if then and now and not Path(then).exists() and has_seen(run / "cache", audio_files(Path(now))):  # it was moved
        return
    raise MelismaError(
        f"{run} is the run of {then or 'the built-in singers'}, not of {now}.\n"
        f"Give this one a folder of its own with --out. If it is the same singer's, add: --out {shlex.quote(str(run))}"
    )

"""From a config as the user gave it to a trainer that is ready to run."""

import importlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from melisma.audio.folders import audio_files
from melisma.config import Config, DataConfig
from melisma.config.loader import read_tree
from melisma.config.trees import Tree
from melisma.config.validation import build
from melisma.data.cache import has_seen
from melisma.data.discovery import folder_name
from melisma.errors import MelismaError
from melisma.formats.hub import means_hub
from melisma.io.console import log
from melisma.io.ownership import is_run
from melisma.io.paths import real_path

if TYPE_CHECKING:
    from melisma.training.trainer import BaseTrainer

BUILT_IN_RUN = "built-in"
OWN_WEIGHTS = ("voice", "vocoder", "recognizer", "checkpoints")  # within a run
TRAINERS = {
    "diffusion": ("svc.diffusion", "DiffusionTrainer"),
    "gan": ("vocoder.gan", "GANTrainer"),
    "recognizer": ("asr.trainer", "RecognizerTrainer"),
    "wavernn": ("vocoder.wavernn", "WaveRNNTrainer"),
}


def make_trainer(config: Config) -> "BaseTrainer[Any, Any]":
    config = with_folders(config)
    # Each is imported after the checks, and alone, since that takes seconds.
    module, name = TRAINERS[config.vocoder_training.kind if config.trainer == "vocoder" else config.trainer]
    return getattr(importlib.import_module(f"melisma.training.{module}"), name)(config)


def stored_data(run: Path) -> DataConfig | None:
    """The data settings of an earlier run in this folder."""
    return build(DataConfig, tree.get("data", {}), "data.") if (tree := _stored_settings(run)) else None


def with_folders(config: Config) -> Config:
    """Settle where the run goes and where its recordings are, as absolute paths that hold from any folder."""
    data = config.data
    named, run = _first_folder(data), run_folder(config)
    stored = stored_data(run)
    if stored and not named:
        data = replace(
            data, **{key: getattr(stored, key) for key in ("recordings", "singer", "collections", "layouts")}
        )
        if data.recordings:
            log.info(f"Using the recordings that this run had before: {data.recordings}")

    def located(folder: str) -> str:
        path = Path(folder).expanduser()
        if not path.exists():
            raise MelismaError(f"There is no folder {folder}. Name the folder that holds the recordings.")
        if real_path(run).is_relative_to(real_path(path)):
            raise MelismaError(f"The run's folder, {run}, would lie among the recordings. Choose another with --out.")
        return str(path.absolute())

    data = replace(
        data,
        recordings=data.recordings and located(data.recordings),
        collections={name: located(folder) for name, folder in data.collections.items()},
        valid_sets={name: located(folder) for name, folder in data.valid_sets.items()},
    )
    if stored and named and not config.run.dir:
        _check_same_recordings(run, stored, data)
    train = replace(config.train, init_from=_starting_weights(run, config.train.init_from))
    return replace(config, data=data, train=train, run=replace(config.run, dir=str(run)))


def run_folder(config: Config) -> Path:
    named = _first_folder(config.data)
    return Path(config.run.dir or Path("runs", folder_name(Path(named)) if named else BUILT_IN_RUN)).expanduser()


def _first_folder(data: DataConfig) -> str | None:
    return data.recordings or next(iter(data.collections.values()), None)


def _stored_settings(run: Path) -> Tree:
    return read_tree(run / "config.json") if is_run(run) and (run / "config.json").is_file() else {}


def _check_same_recordings(run: Path, stored: DataConfig, data: DataConfig) -> None:
    """A run that is named after its recordings' folder must not take another folder of that name for them."""
    then, now = _first_folder(stored), _first_folder(data)
    if then and now and Path(then).exists() and Path(then).samefile(now):
        return
    if then and now and not Path(then).exists() and has_seen(run / "cache", audio_files(Path(now))):  # it was moved
        return
    raise MelismaError(
        f"{run} is the run of {then or 'the built-in singers'}, not of {now}.\n"
        f"Give this one a folder of its own with --out. If it is the same singer's, add: --out {shlex.quote(str(run))}"
    )


def _starting_weights(run: Path, named: str | None) -> str | None:
    """What `--from` means for this run. One that has begun keeps to what it began from."""
    if named and (path := Path(named).expanduser()).exists():
        named, start, home = str(path.absolute()), real_path(path), real_path(run)
        if start == home or any(start.is_relative_to(home / name) for name in OWN_WEIGHTS):
            raise MelismaError(
                f"A run cannot be fine-tuned from itself, and {path} is part of {run}.\n"
                "Leave out --from to go on with it, or choose another --out."
            )
    if not any(run.glob("checkpoints/step-*")) or not (stored := _stored_settings(run)):
        return named
    began = stored.get("train", {}).get("init_from")
    is_there = began is not None and (Path(began).exists() or means_hub(began))
    if named is None:
        return began if is_there and _weights_folder(began) != real_path(run) else None
    if began is None or (is_there and _weights_folder(began) != _weights_folder(named)):
        raise MelismaError(
            f"{run} has already begun, from {began or 'scratch'}, so it cannot start from {named}.\n"
            "Choose another --out, or leave out --from to go on with it."
        )
    return named


def _weights_folder(name: str) -> Path:
    """A run and the voice in it are one starting point."""
    path = real_path(Path(name))
    return path.parent if path.name in OWN_WEIGHTS else path

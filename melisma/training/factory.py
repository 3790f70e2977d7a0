"""From a config as the user gave it to a trainer that is ready to run."""

import importlib
import shlex
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from melisma.audio.folders import audio_files
from melisma.config import Config, DataConfig
from melisma.config.validation import build
from melisma.data.cache import has_seen
from melisma.data.discovery import folder_name
from melisma.errors import MelismaError
from melisma.io.console import log
from melisma.io.paths import real_path
from melisma.training.starting import stored_settings, with_starting_weights

if TYPE_CHECKING:
    from melisma.training.trainer import BaseTrainer

BUILT_IN_RUN = "built-in"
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
    return build(DataConfig, tree.get("data", {}), "data.") if (tree := stored_settings(run)) else None


def with_folders(config: Config) -> Config:
    """Settle where the run goes and where its recordings are, as absolute paths that hold from any folder."""
    data = config.data
    named, run = _first_folder(data), run_folder(config)
    stored = stored_data(run)
    if stored and not named:
        data = replace(
            data,
            **{key: getattr(stored, key) for key in ("recordings", "singer", "collections", "layouts", "separate")},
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
    return with_starting_weights(replace(config, data=data, run=replace(config.run, dir=str(run))), run)


def run_folder(config: Config) -> Path:
    named = _first_folder(config.data)
    return Path(config.run.dir or Path("runs", folder_name(Path(named)) if named else BUILT_IN_RUN)).expanduser()


def _first_folder(data: DataConfig) -> str | None:
    return data.recordings or next(iter(data.collections.values()), None)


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

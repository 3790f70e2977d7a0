"""From a config as the user gave it to a trainer that is ready to run."""

import importlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from melisma.config import Config, DataConfig
from melisma.configfile import build, read_tree
from melisma.console import log
from melisma.data.discovery import folder_name
from melisma.errors import MelismaError

if TYPE_CHECKING:
    from melisma.training.base import BaseTrainer

BUILT_IN_RUN = "built-in"
TRAINERS = {
    "diffusion": ("diffusion", "DiffusionTrainer"),
    "gan": ("gan", "GANTrainer"),
    "recognizer": ("recognizer", "RecognizerTrainer"),
    "wavernn": ("wavernn", "WaveRNNTrainer"),
}


def make_trainer(config: Config) -> "BaseTrainer[Any, Any]":
    config = with_folders(config)
    # Each is imported after the checks, and alone, since that takes seconds.
    module, name = TRAINERS[config.vocoder_training.kind if config.trainer == "vocoder" else config.trainer]
    return getattr(importlib.import_module(f"melisma.training.{module}"), name)(config)


def stored_data(run: Path) -> DataConfig | None:
    """The data settings of an earlier run in this folder."""
    is_run = (run / "config.json").is_file() and (run / "logs").is_dir()
    return build(DataConfig, read_tree(run / "config.json").get("data", {}), "data.") if is_run else None


def with_folders(config: Config) -> Config:
    """Settle where the run goes and where its recordings are, as absolute paths that hold from any folder."""
    data = config.data
    named = data.recordings or next(iter(data.collections.values()), None)
    run = Path(config.run.dir or Path("runs", folder_name(Path(named)) if named else BUILT_IN_RUN)).expanduser()
    if not named and (stored := stored_data(run)):
        data = replace(data, recordings=stored.recordings, singer=stored.singer, collections=stored.collections)
        if data.recordings:
            log.info(f"Using the recordings that this run had before: {data.recordings}")

    def located(folder: str) -> str:
        path = Path(folder).expanduser()
        if not path.exists():
            raise MelismaError(f"There is no folder {folder}. Name the folder that holds the recordings.")
        if run.resolve().is_relative_to(path.resolve()):
            raise MelismaError(f"The run's folder, {run}, would lie among the recordings. Choose another with --out.")
        return str(path.absolute())

    data = replace(
        data,
        recordings=data.recordings and located(data.recordings),
        collections={name: located(folder) for name, folder in data.collections.items()},
        valid_sets={name: located(folder) for name, folder in data.valid_sets.items()},
    )
    return replace(config, data=data, run=replace(config.run, dir=str(run)))

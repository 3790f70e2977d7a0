"""An experiment's singers: their rows in the embedding table, their ranges and their data sets' mel statistics."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from melisma.config.validation import build
from melisma.data.singers import Singer
from melisma.errors import MelismaError, first_line
from melisma.formats.amphion.settings import AmphionSettings
from melisma.io.console import log
from melisma.io.text import composed, read_json

RANGE_DEVIATIONS = 2  # Amphion stores no percentiles


@dataclass(frozen=True)
class AmphionSinger:
    singer: Singer
    trained_row: int  # by the data set's own table, which Amphion's training reads
    experiment_row: int  # by the experiment's merged table, which its inference reads
    mel_range: np.ndarray | None  # [2, M]


def read_singers(source: AmphionSettings, experiment: Path, processed: Path | None) -> list[AmphionSinger]:
    datasets = source.get("dataset", [])
    named = source.get("preprocess.processed_dir", "processed_data")
    places = [processed] if processed else [root / named for root in source.roots]
    found = next((place for place in places if datasets and all((place / name).is_dir() for name in datasets)), None)
    if found is None:
        raise MelismaError(
            f"Cannot find the statistics of {', '.join(datasets) or 'any data set'} in {processed or named}. "
            "Amphion keeps them outside the experiment.\nName its processed_dir with --processed-dir."
        )
    table_name = source.get("preprocess.spk2id", "singers.json")
    try:
        merged = read_json(experiment / table_name)
        singers = [
            AmphionSinger(
                _singer(source, found / dataset, name), int(row), int(merged[name]), _range(source, found, dataset)
            )
            for dataset in datasets
            for name, row in read_json(found / dataset / table_name).items()
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        problem = f"no entry {error}" if isinstance(error, KeyError) else first_line(error)
        raise MelismaError(f"Cannot read the singers and statistics ({problem}). Check --processed-dir.") from None
    if lost := sorted(set(map(composed, merged)) - {each.singer.name for each in singers}):
        log.warning(f"Left out, since their data sets are not among this experiment's: {', '.join(lost)}.")
    return sorted(singers, key=lambda each: each.experiment_row)


def choose_rows(singers: list[AmphionSinger], table: str) -> list[int]:
    """Amphion trains with one table and converts with another. Say where they differ, and which is used."""
    for each in (each for each in singers if each.trained_row != each.experiment_row):
        name = each.singer.name
        shared = [other.singer.name for other in singers if other.trained_row == each.trained_row and other is not each]
        sharing = f", shared with {', '.join(shared)}" if shared else ""
        used, other = (
            ("the trained one", "experiment") if table == "trained" else ("the one that it converts with", "trained")
        )
        log.warning(
            f"Amphion trained {name} in row {each.trained_row}{sharing}, but converts with row {each.experiment_row}. "
            f"Using {used}; --singer-ids {other} takes the other."
        )
    return [each.trained_row if table == "trained" else each.experiment_row for each in singers]


def _singer(source: AmphionSettings, dataset: Path, name: str) -> Singer:
    pitch = read_json(dataset / source.get("preprocess.pitch_dir", "pitches") / "statistics.json")[name][
        "voiced_positions"
    ]
    info: Any = read_json(dataset / "meta_info.json") if (dataset / "meta_info.json").is_file() else {}
    fields = {
        "name": composed(name),
        "low_hz": max(pitch["min"], pitch["mean"] - RANGE_DEVIATIONS * pitch["std"]),
        "median_hz": pitch["median"],
        "high_hz": min(pitch["max"], pitch["mean"] + RANGE_DEVIATIONS * pitch["std"]),
        "bandwidth_hz": source.get("preprocess.sample_rate", 24_000) / 2,
        "minutes": info.get("singers", {}).get("training_minutes", {}).get(name, 0),
    }
    return build(Singer, fields, f"{name}.")


def _range(source: AmphionSettings, processed: Path, dataset: str) -> np.ndarray | None:
    if not source.get("preprocess.use_min_max_norm_mel", True):
        return None
    if source.get("preprocess.features_extraction_mode") == "online":
        dataset = "vctk"  # as Amphion does, whatever it trains on
    folder = processed / dataset / source.get("preprocess.mel_min_max_stats_dir", "mel_min_max_stats")
    return np.stack([np.load(folder / f"mel_{end}.npy", allow_pickle=False).ravel() for end in ("min", "max")])

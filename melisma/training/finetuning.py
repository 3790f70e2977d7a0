"""Settings that a run's starting weights override."""

import dataclasses

from melisma.config import Config
from melisma.config.trees import flatten
from melisma.io.console import log


def warn_of_ignored(config: Config, adopted: Config) -> Config:
    """Name the settings that the user changed and `adopted` does not keep, and return it."""
    default, asked, used = (dict(flatten(dataclasses.asdict(each))) for each in (Config(), config, adopted))
    if ignored := [key for key, value in asked.items() if value not in (default.get(key), used.get(key))]:
        log.warning(
            f"The weights that this run builds on fix some settings, so these are ignored: {', '.join(ignored)}."
        )
    return adopted

"""What the trainers that learn from sliced recordings share: the corpus, its report and its validation sets."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from melisma.config import Config
from melisma.data.cache import Cache
from melisma.data.corpus import Listing, prepare_corpus
from melisma.data.crops import CropSampler
from melisma.data.report import report_data
from melisma.data.synthetic import BUILT_IN_FOLDER, write_example, write_singers
from melisma.features.extractor import FeatureExtractor
from melisma.io.console import log
from melisma.training.loader import Loaded
from melisma.training.optim import B
from melisma.training.places import BUILT_IN_RUN
from melisma.training.trainer import BaseTrainer

if TYPE_CHECKING:
    from melisma.training.samples import SampleManager

BUILT_IN_MINUTES = 2.0


class CorpusTrainer(BaseTrainer[Loaded, B]):
    default_run = BUILT_IN_RUN
    unseen_singers = False  # whether a validation set may have singers that are not trained on

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        data = self.config.data
        self.is_built_in = not (data.recordings or data.collections)
        self._listing = None if self.is_built_in else Listing.of(data)
        self.default_minutes = BUILT_IN_MINUTES if self.is_built_in else self.default_minutes
        self.outputs = (BUILT_IN_FOLDER,) if self.is_built_in else ()
        self.cache = Cache(self.folder.path / "cache", show_progress=self.group.is_main)

    def prepare_corpus(self, extractor: FeatureExtractor | None) -> None:
        """Without an `extractor`, the clips have audio and pitch alone."""
        config, listing = self.config, self._listing or self.group.on_main(self._built_in_listing)
        self.corpus = prepare_corpus(listing, config.data, config.features, self.cache, extractor, self.unseen_singers)
        self.sampler = CropSampler(list(self.corpus.train.values()), config.data, config.seed)
        self.validation_digest = f"{self.corpus.validation_digest()} {list(self.corpus.valid)} {config.seed}"

    def describe_data(self) -> None:
        self.cache.prune()
        report_data(self.corpus, self.folder.path)

    def items_per_epoch(self) -> float:
        return self.sampler.crops_per_epoch

    def validation_sizes(self) -> dict[str, int]:
        return {name: len(clips) for name, clips in self.corpus.valid.items()}

    @cached_property
    def samples(self) -> "SampleManager":
        from melisma.training.samples import SampleManager

        return SampleManager(self.reporter.board, self.folder.path / "samples", self.config.features.mel)

    @property
    def example_song(self) -> Path:
        """For the command that the log ends with."""
        return self.folder.path / "example.wav" if self.is_built_in else Path("song.wav")

    def _built_in_listing(self) -> Listing:
        log.info(
            "No recordings were named, so this run learns two built-in synthesised singers.\n"
            "To use your own: melisma train FOLDER, or data.recordings=FOLDER after a launch command."
        )
        write_example(self.example_song)
        return Listing.of(replace(self.config.data, recordings=str(write_singers(self.folder.path / BUILT_IN_FOLDER))))

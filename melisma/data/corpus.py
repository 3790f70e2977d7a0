"""Preparing a run's data: find the recordings, slice them, extract their features and split them."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache as cache_once
from functools import partial
from pathlib import Path

import torch

from melisma.audio.reading import open_audio
from melisma.config import DataConfig, FeatureConfig
from melisma.data.analysis import Analyser, Summary
from melisma.data.augmentation import Augmentation
from melisma.data.cache import Cache, CacheJob
from melisma.data.clips import Clip, Take, frame_row
from melisma.data.discovery import Recording, find_recordings
from melisma.data.singers import Singer
from melisma.data.splits import hold_out
from melisma.data.statistics import describe_singer
from melisma.errors import AudioError, MelismaError
from melisma.features.extractor import FeatureExtractor
from melisma.features.separation import Separator, require_separator
from melisma.io.console import log

HELD_OUT = "heldout"


@dataclass(frozen=True)
class Corpus:
    takes: list[Take]  # every file found for training, skipped ones too
    singers: list[Singer]
    train: dict[str, list[Clip]]  # by singer
    valid: dict[str, list[Clip]]  # by set

    def validation_digest(self) -> str:
        """Scores can be compared for as long as this stays the same."""
        clips = [(clip.take.summary.digest, clip.start, clip.frames) for clips in self.valid.values() for clip in clips]
        return hashlib.sha256(repr(sorted(clips)).encode()).hexdigest()


@dataclass(frozen=True)
class Listing:
    """The recordings that the settings name. Making one is quick, so a wrong folder is refused before other work."""

    train: list[Recording]
    valid: dict[str, list[Recording]]

    @classmethod
    def of(cls, config: DataConfig) -> "Listing":
        if config.separate:
            require_separator()
        train = (
            find_recordings(Path(own), config.singer, by_folder=config.singers) if (own := config.recordings) else []
        )
        if strays := sorted(set(config.layouts) - set(config.collections)):
            raise MelismaError(f"data.layouts names {strays[0]}, which is not among data.collections.")
        for name, folder in config.collections.items():
            train += find_recordings(Path(folder), collection=name, layout=config.layouts.get(name))
        if any(name == HELD_OUT or not re.fullmatch(r"[\w-]+", name) for name in config.valid_sets):
            raise MelismaError(f"Name validation sets with letters, digits, - and _, and none of them '{HELD_OUT}'.")
        singers = {recording.singer for recording in train}
        only = next(iter(singers)) if len(singers) == 1 else None
        valid = {name: find_recordings(Path(folder), only) for name, folder in config.valid_sets.items()}
        return cls(train, valid)


def prepare_corpus(
    listing: Listing,
    config: DataConfig,
    features: FeatureConfig,
    cache: Cache,
    extractor: FeatureExtractor | None,
    unseen_singers: bool = False,
) -> Corpus:
    """Only a model that takes its singer from a reference can be validated on `unseen_singers`."""
    preparer = Preparer(config, features, cache, extractor)
    takes = preparer.prepare(listing.train)
    train: dict[str, list[Clip]] = {}
    valid: dict[str, list[Clip]] = {HELD_OUT: []}
    for singer, own in by_singer(take for take in takes if take.clips).items():
        train[singer], held = hold_out(own, config.valid_share)
        valid[HELD_OUT] += held
    for name, recordings in listing.valid.items():
        others = preparer.prepare(recordings)
        valid[name] = [clip for take in others for clip in take.clips]
        for take in (take for take in others if take.summary.problem):
            log.warning(f"Skipped {take.recording.name} in the validation set {name}: {take.summary.problem}.")
        if not unseen_singers and (strangers := sorted({clip.singer for clip in valid[name]} - set(train))):
            raise MelismaError(
                f"The validation set {name} has singers that are not trained: {', '.join(strangers)}.\n"
                f"Name its folders as in the recordings: {', '.join(train)}."
            )
    singers = [describe_singer(name, clips) for name, clips in train.items()]
    return Corpus(takes, singers, train, {name: clips for name, clips in valid.items() if clips})


def by_singer(takes: Iterable[Take]) -> dict[str, list[Take]]:
    """In the order of their names."""
    groups: dict[str, list[Take]] = {}
    for take in takes:
        groups.setdefault(take.recording.singer, []).append(take)
    return dict(sorted(groups.items()))


class Preparer:
    def __init__(
        self, config: DataConfig, features: FeatureConfig, cache: Cache, extractor: FeatureExtractor | None
    ) -> None:
        self.config, self.features, self.cache, self.extractor = config, features, cache, extractor
        encoders = extractor.encoders if extractor else []
        self.row = frame_row(features.mel.bands, sum(each.width for each in encoders))
        self.slicing = (features.mel, features.pitch, features.level, config.slice_seconds, config.separate)
        device = extractor.device if extractor else torch.device("cpu")
        self.separator = cache_once(partial(Separator, device)) if config.separate else None
        self.encoders = [(replace(each.config, model=""), each.fingerprint) for each in encoders]
        self.augmentation = Augmentation.of(config) if extractor else Augmentation()
        rooms = self.augmentation.rooms
        self.recipe = vars(self.augmentation) | {"rooms": [cache.digest(f) for f in (*rooms.responses, *rooms.noises)]}

    def prepare(self, recordings: Sequence[Recording]) -> list[Take]:
        takes = _mark_duplicates(self._analyse(recordings))
        usable = [take for take in takes if take.clips]
        if not usable:
            reasons = "".join(f"\n  {take.recording.name}: {take.summary.problem}" for take in takes[:10])
            raise MelismaError(f"None of the {len(takes)} audio files can be used. Add recordings of singing.{reasons}")
        if self.extractor and not self.config.online:
            jobs = [
                CacheJob(t.features, sum(t.summary.slices), partial(t.write_features, self.extractor)) for t in usable
            ]
            made = self.cache.make("Extracting features", jobs)  # one at a time, each on every core
            log.info(f"Extracted the features of {made} of {len(usable)} recordings; the others were in the cache.")
        return takes

    def _analyse(self, recordings: Sequence[Recording]) -> list[Take]:
        threads = 1 if self.separator else min(torch.get_num_threads(), len(recordings))
        analyser = Analyser(
            self.features, self.config.slice_seconds, torch.get_num_threads() // threads, self.separator
        )
        jobs, refused = {}, {}
        for recording in recordings:
            try:
                open_audio(recording.path)  # what the header rules out is not read any further
            except AudioError as error:
                refused[recording] = Summary(problem=error.reason)
                continue
            entry = self.cache.entry("slices", self.cache.digest(recording.path), self.slicing)
            jobs[recording] = CacheJob(entry, recording.path.stat().st_size, partial(analyser, recording.path))
        self.cache.make("Slicing recordings", list(jobs.values()), threads)

        def take(recording: Recording) -> Take:
            folder = jobs[recording].entry if recording in jobs else self.cache.folder
            features = self.cache.entry("features", folder.name, self.encoders, self.recipe)
            summary = refused.get(recording) or Summary.read(folder)
            return Take(recording, summary, folder, features, self.features.mel, self.row, None, self.augmentation)

        return [take(recording) for recording in recordings]


def _mark_duplicates(takes: Sequence[Take]) -> list[Take]:
    """The same samples count once for a singer, or a held-out recording could be trained on under another name."""
    first: dict[tuple[str, str], Take] = {}
    marked = []
    for take in takes:
        original = first.setdefault((take.recording.singer, take.summary.digest), take)
        is_copy = original is not take and not take.summary.problem
        marked.append(replace(take, duplicate_of=original.recording.name) if is_copy else take)
    return marked

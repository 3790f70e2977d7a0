"""What a trainer supplies to the loop in `trainer`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Generic, cast

from torch import nn

from melisma.config import Config, OptimizerConfig
from melisma.io.devices import to_device
from melisma.training.checkpoints import Identity
from melisma.training.distributed import ProcessGroup
from melisma.training.loader import Loaded
from melisma.training.logging import Reporter
from melisma.training.optim import B, Step, Update
from melisma.training.resolution import Resolution
from melisma.training.validation import ClipScores
from melisma.training.weights import Weights


class Task(ABC, Generic[Loaded, B]):
    """The hooks, in the order in which they are first called. `Loaded` is a batch on the CPU, and `B` on the device.

    Those marked "main" run on the main process alone, and must not use a collective.
    """

    resolution: Resolution
    group: ProcessGroup
    weights: Weights
    reporter: Reporter

    default_run = "run"  # the folder within runs/, for a config that names neither one nor any recordings
    default_minutes = 10.0  # for a config that sets no limit
    seconds_per_weight = 0.0  # of audio, for the speed that is logged
    score_name = "loss"  # the validation figure, lower for better, by which the best weights are chosen
    validation_digest = ""  # changes when the validation clips or settings do
    enough_steps = 0  # a run that ends with fewer says so
    free_to_change: tuple[str, ...] = ()  # dotted keys of `identity` that a resumed run may change after all
    keeps_start = False  # the weights that the run began with, as `weights.start`
    result: str | None = None  # the folder, within the run, that `export` writes
    outputs: tuple[str, ...] = ()  # any other names of its own that the trainer writes there

    @property
    def config(self) -> Config:
        """To change it, tell `resolution` to choose or to settle something."""
        return self.resolution.config

    def identity(self) -> Identity:
        """What a resumed run may not change. It is asked before `prepare` and again after, when it may know more."""
        return {}

    def prepare(self) -> None:
        """Get the data ready."""

    def apply_changes(self, changed: dict[str, Any]) -> None:
        """Main: act on the settings, by dotted key, that differ from the stored run's, just before they are stored."""

    def describe_data(self) -> None:
        """Main: report on the data, now that the run is known to be able to go on."""

    @abstractmethod
    def build(self) -> dict[str, tuple[nn.Module, OptimizerConfig]]:
        """The modules to train, by name, each with its own optimiser. A module's `forward` returns `Losses`."""

    @abstractmethod
    def items_per_epoch(self) -> float:
        """The size of the training data, in items of a batch."""

    def check_export(self) -> None:
        """Refuse now, with `weights` built, if what `export` writes could not be used."""

    def before_training(self) -> None:
        """Runs once the weights are built and any checkpoint is loaded."""

    @abstractmethod
    def load_batch(self, step: int, positions: range) -> Loaded:
        """These items of this step's batch, from nothing but the seed and the arguments. It may run in a worker."""

    def to_device(self, loaded: Loaded) -> B:
        """Move a batch to the device, and do there what is better done there."""
        return cast(B, to_device(loaded, self.group.device))

    def step(self, step: Step[B]) -> Update:
        """Update each module in turn. Take this over to pass one module's output to another."""
        update = Update()
        for optimizer in self.weights.optimizers.values():
            update |= optimizer.update(step)
        return update

    def validation_sizes(self) -> dict[str, int]:
        """The number of clips in each named set. The first set chooses the best weights."""
        return {}

    def validate(self, name: str, index: int) -> ClipScores:
        """Score one clip with `weights.average`, and with the same randomness each time."""
        raise NotImplementedError

    def validation_batches(self, name: str) -> list[list[int]]:
        """A set's clips, in groups for `validate_batch`. They must not depend on the number of processes."""
        return [[index] for index in range(self.validation_sizes()[name])]

    def validate_batch(self, name: str, indices: Sequence[int]) -> ClipScores:
        """As `validate`, summed over several clips."""
        raise NotImplementedError

    def monitor(self) -> dict[str, float]:
        """Main: further figures to log with each validation, as `monitor/<group>/<name>`. They choose nothing."""
        return {}

    def preview(self, step: int) -> dict[str, float]:
        """Main: make costly examples for people to look at, and return any scores as `preview/<set>/<name>`."""
        return {}

    def preview_batch(self, step: int, batch: B) -> None:
        """Main: show a training batch as the module gets it."""

    def export(self) -> None:
        """Main: write `weights.average` in the form that users take away."""

    def closing_lines(self) -> list[str]:
        """Main: what to tell the user at the end."""
        return []

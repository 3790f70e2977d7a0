"""What a voice was learnt from, and for how long. It lies beside the config, and the voice sings without it."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from melisma.config import within
from melisma.config.stored import stored_settings
from melisma.config.validation import build
from melisma.config.versions import Format
from melisma.io.text import write_json

FILE_NAME, FORMAT = "training.json", Format()
SPEECH_SHARE = 0.3  # of held notes: most speakers have under 0.2, and singers over 0.45


@dataclass(frozen=True)
class SingerData:
    files: int = within(0, 0)
    held_share: float = within(1.0, 0, 1)  # of the voiced frames, in long notes

    @property
    def is_speech(self) -> bool:
        return self.held_share < SPEECH_SHARE


@dataclass(frozen=True)
class Provenance:
    started_from: str
    steps: int = within(0, 0)
    minutes: float = within(0.0, 0)
    singers: dict[str, SingerData] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()  # that its training gave, and that whoever uses it should know
    earlier_steps: int = within(0, 0)  # of the voices that it goes on from
    needed_steps: int = within(0, 0)  # with those, to sing well


def write_provenance(folder: Path, provenance: Provenance) -> None:
    write_json(folder / FILE_NAME, FORMAT.stamped(asdict(provenance)))


def read_provenance(folder: Path, checkpoint: Path | None = None) -> Provenance | None:
    """Imported voices, and those of the first release, have none. A `checkpoint` has its own steps and minutes."""
    if not (folder / FILE_NAME).is_file():
        return None
    with stored_settings(folder / FILE_NAME, "voice") as tree:
        provenance = build(Provenance, FORMAT.upgrade(tree))
    if checkpoint is None:
        return provenance
    with stored_settings(checkpoint / "state.json", "checkpoint") as state:
        progress = state.get("progress", {})
        return replace(provenance, steps=progress.get("step", 0), minutes=round(progress.get("seconds", 0) / 60, 2))

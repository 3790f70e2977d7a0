"""What a fine-tuned voice had learnt before its run's own recordings, so that its card tells of both."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from melisma.config.stored import stored_settings
from melisma.config.validation import build
from melisma.config.versions import Format
from melisma.data.singers import Singer, mean_clarity, mean_manner
from melisma.data.statistics import bandwidth_reached
from melisma.formats.provenance import Provenance, SingerData, read_provenance
from melisma.formats.voice import read_voice_config
from melisma.io.text import write_json

FILE_NAME, FORMAT = "heritage.json", Format()  # in the run, which then needs that voice no more
TOO_FEW_STEPS = r"It had \d+ step"  # the one warning that more training can end
INHERITED = "Of the voice that it was built on: "


@dataclass(frozen=True)
class Heritage:
    singers: tuple[Singer, ...] = ()
    data: dict[str, SingerData] = field(default_factory=dict)  # by singer
    warnings: tuple[str, ...] = ()
    steps: int = 0
    needed_steps: int = 0

    @classmethod
    def of_voice(cls, folder: Path) -> "Heritage":
        singers, provenance = read_voice_config(folder).singers, read_provenance(folder)
        if provenance is None:
            return cls(singers)
        lasting = (text for text in provenance.warnings if not re.match(TOO_FEW_STEPS, text))
        warnings = tuple(INHERITED + text.removeprefix(INHERITED) for text in lasting)
        return cls(singers, provenance.singers, warnings).with_steps_of(folder)

    def with_steps_of(self, voice: Path) -> "Heritage":
        provenance = read_provenance(voice) or Provenance("")
        return replace(self, steps=provenance.earlier_steps + provenance.steps, needed_steps=provenance.needed_steps)

    @classmethod
    def of_run(cls, run: Path) -> "Heritage":
        if not (run / FILE_NAME).is_file():
            return cls()
        with stored_settings(run / FILE_NAME, "run") as tree:
            return build(cls, FORMAT.upgrade(tree))

    def save(self, run: Path) -> None:
        write_json(run / FILE_NAME, FORMAT.stamped(asdict(self)))

    def learnt_before(self, recorded: Singer) -> Singer | None:
        """That singer as other recordings showed them. The very same figures are those of the same recordings."""
        return next((each for each in self.singers if each.name == recorded.name and each != recorded), None)

    def all_singers(self, known: Sequence[Singer], recorded: Sequence[Singer]) -> list[Singer]:
        """Those whom the starting weights know keep their rows, and new ones follow.

        No range or amount shrinks, since the weights have also learnt from recordings that have left the run.
        """
        singers = {singer.name: singer for singer in known}
        for new in recorded:
            whole = pooled(before, new) if (before := self.learnt_before(new)) else new
            old = singers.get(new.name, whole)
            low_hz, high_hz = min(old.low_hz, whole.low_hz), max(old.high_hz, whole.high_hz)
            singers[new.name] = replace(whole, low_hz=low_hz, high_hz=high_hz, minutes=max(old.minutes, whole.minutes))
        return list(singers.values())


def pooled(old: Singer, new: Singer) -> Singer:
    """One singer from two sets of recordings. An imported voice may not know its minutes, and then counts for half."""
    minutes = [old.minutes or new.minutes, new.minutes]
    median_hz = old.median_hz * (new.median_hz / old.median_hz) ** (minutes[1] / sum(minutes))
    bandwidth_hz = bandwidth_reached([old.bandwidth_hz, new.bandwidth_hz], [60 * each for each in minutes])
    low_hz, high_hz = min(old.low_hz, new.low_hz), max(old.high_hz, new.high_hz)
    total, manner = round(old.minutes + new.minutes, 3), mean_manner([old, new], minutes)
    clarity_db = mean_clarity([old.clarity_db, new.clarity_db], minutes)
    return Singer(new.name, low_hz, round(median_hz, 1), high_hz, bandwidth_hz, total, manner, clarity_db)

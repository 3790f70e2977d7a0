"""What conversions of one song have in common if they differ only in their retakes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from melisma.audio.spool import SpooledSource
from melisma.dsp.blocks import Blocks

T = TypeVar("T")


class Groundwork:
    """The song's analysis, its parts' curves and their first takes. Each is made once, and known by a name."""

    def __init__(self, scratch: Path | None = None, is_reused: bool = False) -> None:
        """Audio lies in temporary files in `scratch`. If it `is_reused`, the retakes are kept too."""
        self.scratch, self.is_reused, self._made = scratch, is_reused, dict[object, Any]()

    def __call__(self, name: object, make: Callable[[], T]) -> T:
        if name not in self._made:
            self._made[name] = make()
        return cast(T, self._made[name])

    def __contains__(self, name: object) -> bool:
        return name in self._made

    def spooled(self, name: object, make: Callable[[], Iterable[np.ndarray]]) -> Blocks:
        """[rows, columns]"""
        return self(name, lambda: SpooledSource(make(), "a take", 0, self.scratch)).blocks()

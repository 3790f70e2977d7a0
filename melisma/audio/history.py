"""The recent past of a stream. Time is the first axis."""

import numpy as np
from numpy.typing import DTypeLike


class History:
    """The newest `size` values, which start as `fill`. Index it from the end: `history[-n:]`."""

    def __init__(self, size: int, fill: float | np.ndarray = 0.0, dtype: DTypeLike = np.float32) -> None:
        self.values = np.full((size, *np.shape(fill)), fill, dtype)
        self.count = 0  # of all that were ever added

    def __getitem__(self, index: slice | int) -> np.ndarray:
        return self.values[index]

    def add(self, values: np.ndarray, replacing: int = 0) -> None:
        """The first `replacing` of the `values` take the place of the newest ones."""
        size = len(self.values)
        self.values = np.concatenate([self.values[: size - replacing], values], dtype=self.values.dtype)[-size:]
        self.count += len(values) - replacing

"""The limits of a number among the settings."""

import math
from dataclasses import field
from typing import Any

TINY = 1e-12  # the lower bound of a setting that must be above zero


def within(default: Any, low: float, high: float = math.inf) -> Any:
    """A field whose value pydantic holds between `low` and `high`, both included."""
    return field(default=default, metadata={"ge": low} | ({"le": high} if high < math.inf else {}))

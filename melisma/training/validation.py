"""Scoring validation sets so that each clip counts once, however many processes share them."""

import math
from collections.abc import Callable

import torch

from melisma.training.group import Group

ClipScores = tuple[dict[str, float], float]  # sums by name, and the weight that they are sums over


def score_sets(sizes: dict[str, int], score: Callable[[str, int], ClipScores], group: Group) -> dict[str, float]:
    """Weighted means as `valid/<set>/<name>`. Clips with a value that is not finite are left out and counted."""
    clips = [(name, index) for name, size in sizes.items() for index in range(size)]
    with torch.no_grad():
        scored = dict(group.gather([(clip, score(*clip)) for clip in clips[group.rank :: group.size]]))
    values: dict[str, float] = {}
    for name, size in sizes.items():
        rows = [scored[name, index] for index in range(size)]
        finite = [(sums, weight) for sums, weight in rows if all(map(math.isfinite, sums.values()))]
        total = sum(weight for _, weight in finite)
        for key in finite[0][0] if finite else ():
            values[f"valid/{name}/{key}"] = sum(sums[key] for sums, _ in finite) / total
        values |= {f"valid/{name}/clips": len(finite), f"valid/{name}/non_finite": size - len(finite)}
    return values

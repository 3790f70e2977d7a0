"""Scoring validation sets so that each clip counts once, however many processes share them."""

import math
from collections.abc import Callable, Sequence

import torch

from melisma.training.distributed import ProcessGroup

ClipScores = tuple[dict[str, float], float]  # sums by name, and the weight that they are sums over
Scored = list[tuple[ClipScores, int]]  # with the number of clips in each


def score_sets(
    sizes: dict[str, int],
    score: Callable[[str, int], ClipScores],
    group: ProcessGroup,
    batches: Callable[[str], list[list[int]]] | None = None,
    score_batch: Callable[[str, Sequence[int]], ClipScores] | None = None,
) -> dict[str, float]:
    """Weighted means as `valid/<set>/<name>`. Clips with a value that is not finite are left out and counted."""

    def scored(name: str, indices: list[int]) -> Scored:
        if score_batch and len(indices) > 1 and _is_finite(together := score_batch(name, indices)):
            return [(together, len(indices))]
        return [(alone, 1) for index in indices if _is_finite(alone := score(name, index))]

    jobs = [(n, each) for n in sizes for each in (batches(n) if batches else [[i] for i in range(sizes[n])])]
    with torch.no_grad():
        done = dict(group.gather([(job, scored(*jobs[job])) for job in range(group.rank, len(jobs), group.size)]))
    values: dict[str, float] = {}
    for name, size in sizes.items():
        rows = [row for job in range(len(jobs)) if jobs[job][0] == name for row in done[job]]
        finite, clips = [scores for scores, _ in rows], sum(count for _, count in rows)
        total = sum(weight for _, weight in finite)
        for key in finite[0][0] if finite else ():
            values[f"valid/{name}/{key}"] = sum(sums[key] for sums, _ in finite) / total
        values |= {f"valid/{name}/clips": clips, f"valid/{name}/non_finite": size - clips}
    return values


def _is_finite(scores: ClipScores) -> bool:
    return all(map(math.isfinite, scores[0].values()))

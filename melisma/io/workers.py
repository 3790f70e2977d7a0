"""Running jobs side by side. On small tensors a core for each job is quicker than all cores for each operation."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import torch

Result = TypeVar("Result")


class Workers:
    """`count` threads, among which torch's own are shared out."""

    def __init__(self, count: int) -> None:
        self.count, self._pool = count, ThreadPoolExecutor(count)
        threads, started = torch.get_num_threads(), threading.Barrier(count)

        def take_share() -> None:
            torch.get_num_threads()  # a thread's first call sets its count, and would undo the next line
            torch.set_num_threads(max(round(threads / count), 1))
            started.wait()

        try:
            list(self.run([take_share] * count))
        finally:
            started.abort()
            torch.set_num_threads(threads)  # the latest count is also the one that new threads start with

    def start(self, job: Callable[[], Result]) -> Future[Result]:
        return self._pool.submit(job)

    def run(self, jobs: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        """The results in order. At most `count` jobs are taken ahead, in the caller's thread."""
        waiting = iter(jobs)
        running = deque(map(self.start, itertools.islice(waiting, self.count)))
        while running:
            result = running.popleft().result()
            running.extend(map(self.start, itertools.islice(waiting, 1)))
            yield result

    def close(self) -> None:
        """Wait for the jobs that were started."""
        self._pool.shutdown()


def side_by_side(jobs: Iterable[Callable[[], Result]], count: int) -> Iterator[Result]:
    """`Workers.run`, or one job after another if torch has only one thread."""
    if min(count, torch.get_num_threads()) <= 1:
        yield from (job() for job in jobs)
        return
    with closing(Workers(count)) as workers:
        yield from workers.run(jobs)

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from melisma.io import allocator
from melisma.io.workers import side_by_side


def test_jobs_run_at_once_and_come_back_in_order(two_threads):
    met = threading.Barrier(3, timeout=30)
    assert list(side_by_side((partial(lambda n: (met.wait(), n)[1], n) for n in range(6)), 3)) == list(range(6))


def test_only_a_few_jobs_are_taken_ahead(two_threads):
    numbers = iter(range(100))
    results = side_by_side((partial(int, n) for n in numbers), 3)
    assert (next(results), next(numbers)) == (0, 4)


def test_workers_share_torchs_threads_and_nobody_else_loses_any(two_threads):
    assert list(side_by_side([torch.get_num_threads] * 4, 2)) == [1] * 4
    with ThreadPoolExecutor(1) as later:
        assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == 2


def test_a_jobs_error_reaches_the_caller_and_leaves_no_thread(two_threads):
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        list(side_by_side([lambda: 1, lambda: 1 / 0, lambda: 2], 2))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("libc", "tuned", "is_set"), [("glibc", 0, True), ("glibc", 1, False), ("", 0, False)])
def test_only_an_untuned_glibc_is_told_to_keep_memory(monkeypatch, libc, tuned, is_set):
    calls = []
    library = type("Library", (), {"mallopt": staticmethod(lambda *given: calls.append(given))})
    monkeypatch.setattr(allocator.ctypes, "CDLL", lambda name: library)
    monkeypatch.setattr(allocator.platform, "libc_ver", lambda: (libc, ""))
    monkeypatch.setattr(allocator.os, "environ", {"MALLOC_ARENA_MAX": "2"} if tuned else {})
    allocator.keep_freed_memory()
    assert bool(calls) == is_set

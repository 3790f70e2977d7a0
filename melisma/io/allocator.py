"""Keeping freed memory for the next tensor. glibc would hand it back, and fault each page in again."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h
SETTINGS = {
    M_TRIM_THRESHOLD: 256 << 20,  # bytes that may lie free at the heap's end
    M_MMAP_THRESHOLD: 32 << 20,  # bytes up to which a block comes from the heap
    M_ARENA_MAX: 1,  # or each thread would keep a heap of its own
}


def keep_freed_memory() -> None:
    """For the whole process, unless the user has tuned the allocator for themselves."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        for setting, value in SETTINGS.items():
            ctypes.CDLL(None).mallopt(setting, value)

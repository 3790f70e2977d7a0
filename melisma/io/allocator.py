"""Keeping freed memory for the next tensor. glibc would hand it back, and fault each page in again."""

import ctypes
import os
import platform

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
MEGABYTES = {M_TRIM_THRESHOLD: 256, M_TOP_PAD: 64, M_MMAP_THRESHOLD: 32}


def keep_freed_memory() -> None:
    """For the whole process, unless the user has tuned the allocator for themselves."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        for setting, size in MEGABYTES.items():
            ctypes.CDLL(None).mallopt(setting, size << 20)

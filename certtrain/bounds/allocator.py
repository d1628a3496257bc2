"""glibc hands freed memory back to the system, and faulting it in again can double the time."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of mallopt(3)
_KEPT = 2**31 - 1  # bytes of free memory at the top of the heap
_LARGEST_BLOCKS = 2**25, 2**28  # that come from the heap; older versions refuse the second


def keep_freed_memory() -> None:
    """For the whole process, unless the user has tuned the allocator."""
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        glibc = ctypes.CDLL(None)
        glibc.mallopt(_M_TRIM_THRESHOLD, _KEPT)
        for size in _LARGEST_BLOCKS:
            glibc.mallopt(_M_MMAP_THRESHOLD, size)

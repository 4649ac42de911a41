"""Keeps a long-lived process small. Where the C library is not glibc, this does nothing."""

import ctypes
from contextlib import suppress

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def use_one_heap() -> None:
    """glibc gives threads heaps of their own, and what one has freed is of no use to the others.

    It also stops giving large blocks back once it has freed one, unless the threshold is set.
    """
    with suppress(AttributeError, OSError):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 128 * 1024)

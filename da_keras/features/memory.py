"""Keeps one step's copies of the weights from adding to the next step's peak."""

import ctypes
import gc
import platform


def give_back() -> None:
    """Returns freed memory to the system. glibc keeps it, and of a large network that is several hundred MB."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)

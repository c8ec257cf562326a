"""What a server asks of Python's collector and of glibc's allocator."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    # Otherwise each full collection walks every imported module, which stalls requests for 20 ms or more.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)  # above what the requests of one batch hold alive
    # Otherwise each large body's buffers go back to the kernel, and faulting them in again takes a third
    # of the next request's time.
    if _glibc:
        _glibc.mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


def trim() -> None:
    """Give freed pages back to the kernel. Unasked, glibc keeps all that lie below one still in use."""
    if _glibc:
        _glibc.malloc_trim(0)

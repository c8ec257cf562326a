"""Two settings that keep memory management out of a request's way."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
_MIB = 2**20


def settle_memory() -> None:
    """Call it once everything is loaded."""
    # Otherwise each full collection walks every imported module, which stalls requests for 20 ms or more.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)  # above what the requests of one batch hold alive
    # Otherwise each large body's buffers go back to the kernel, and faulting them in again takes a third
    # of the next request's time.
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 16 * _MIB)
        mallopt(_M_TRIM_THRESHOLD, 64 * _MIB)

"""What we ask of Python's garbage collector and of glibc's allocator."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    """Settings that suit a server."""
    # Without `freeze`, each full collection walks every module, which stalls requests for 20 ms or more.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)  # more objects than the requests of one batch keep alive
    # By default the buffers of each large body go back to the kernel. Getting those pages again takes a
    # third of the next request's time.
    if _glibc:
        _glibc.mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
        _glibc.mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)


def trim() -> None:
    """Give freed pages back to the kernel. By itself, glibc keeps any that lie below a page in use."""
    if _glibc:
        _glibc.malloc_trim(0)

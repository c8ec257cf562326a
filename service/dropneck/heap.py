"""Giving freed memory back to the operating system."""

import ctypes
import platform

glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def trim() -> None:
    """Unless it is asked, glibc keeps every freed page that lies below one that is still in use."""
    if glibc:
        glibc.malloc_trim(0)

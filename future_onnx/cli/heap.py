"""Spares the command most of its page faults. `benchmarks/speed/tricks.py` times it with and without."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from glibc's malloc.h
_MADV_HUGEPAGE = 14  # from Linux's mman.h, since the mmap module of conda's Pythons lacks it
_RESERVED = 16 << 30  # addresses only: a page takes memory when first used


def reuse_memory() -> None:
    """Have glibc serve everything from one heap of huge pages, and keep what is freed for the next stage.

    This suits a short process of our own, so the Python functions leave their caller's allocator alone.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    import resource

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        return
    libc = ctypes.CDLL(None)
    for setting, value in (_TRIM_THRESHOLD, -1), (_MMAP_MAX, 0), (_ARENA_MAX, 1):
        libc.mallopt(setting, value)
    libc.valloc.restype = ctypes.c_void_p
    start, size = ctypes.c_void_p(libc.valloc(ctypes.c_size_t(_RESERVED))), ctypes.c_size_t(_RESERVED)
    if start:
        libc.madvise(start, size, _MADV_HUGEPAGE)
        libc.free(start)

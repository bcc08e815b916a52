"""Makes malloc's heap alike in every driver, so that a time says nothing about a process's luck."""

import ctypes
import mmap

_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_MAX = 1, -1, -4
# Within it, calloc clears every byte and a touch takes a whole huge page, so it must be small beside a memory limit.
_HUGE_ROOM = 256 << 20

_libc = ctypes.CDLL(None)
_libc.malloc.restype = _libc.sbrk.restype = ctypes.c_void_p


def keep_freed_memory() -> None:
    """Otherwise a call that allocates pays for page faults, which one that writes to `out` is spared."""
    _libc.mallopt(_M_MMAP_MAX, 0)
    _libc.mallopt(_M_TRIM_THRESHOLD, -1)


def tidy_at_once() -> None:
    """Otherwise what a problem frees while it makes inputs is tidied up later, on its reference's clock."""
    _libc.mallopt(_M_MXFAST, 0)


def ask_for_huge_pages() -> None:
    """For the start of the heap to come. A host may refuse.

    Small pages lie close together or scattered, as the host has them free, and stay so for the life of a process.
    In a virtual machine, scattered ones make the same code up to 8% slower.
    """
    start = _libc.sbrk(ctypes.c_ssize_t(0)) // mmap.PAGESIZE * mmap.PAGESIZE
    _libc.free(ctypes.c_void_p(_libc.malloc(ctypes.c_size_t(_HUGE_ROOM))))
    size = _libc.sbrk(ctypes.c_ssize_t(0)) - start
    _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)

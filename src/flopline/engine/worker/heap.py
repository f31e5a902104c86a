"""Preparing a fresh worker's heap for a kernel that allocates in its calls."""

import ctypes
import random
from mmap import PAGESIZE

BLOCKS = 96
LEAST_POWER, MOST_POWER = 9, 17  # Sizes lie between these powers of two. Smaller ones would not come from the heap.
ROOM_FACTOR = 20  # The heap gets free room of this many times the bytes of a case.
MAX_ROOM_BYTES = 30 * 2**20  # A larger block would be mapped apart from the heap, and given back when it is freed.

# `make_room` calls malloc itself, since a bytearray would clear its whole block, and NumPy would ask for huge pages.
_LIBC = ctypes.CDLL(None)
_LIBC.malloc.argtypes, _LIBC.malloc.restype, _LIBC.free.argtypes = [ctypes.c_size_t], ctypes.c_void_p, [ctypes.c_void_p]


def scatter() -> list[bytearray]:
    """Allocate blocks of random sizes, and free half of them. The caller keeps the others, which are returned.

    Where temporary arrays land changes a kernel's time. Workers that are forked from one server and take the same
    steps all have one layout, so two sides that differ in as little as a path would differ in time in every pair.
    With random layouts, that difference becomes noise between the pairs, which the statistics allow for.
    """
    chance = random.Random()
    blocks = [bytearray(round(2 ** chance.uniform(LEAST_POWER, MOST_POWER))) for _ in range(BLOCKS)]
    return chance.sample(blocks, BLOCKS // 2)


def make_room(case_bytes: int) -> None:
    """Write to each page of a large block and free it, so that its pages stay in the heap.

    A young heap grows during a kernel's first dozens of calls, and the page faults make those several times as slow.
    """
    size = min(MAX_ROOM_BYTES, ROOM_FACTOR * case_bytes)
    if block := _LIBC.malloc(size):
        memoryview((ctypes.c_char * size).from_address(block)).cast("B")[::PAGESIZE] = bytes(-(-size // PAGESIZE))
        _LIBC.free(block)

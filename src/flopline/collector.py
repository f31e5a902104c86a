"""Pausing Python's cycle collector, which would interrupt a timing, or scan thousands of results again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()

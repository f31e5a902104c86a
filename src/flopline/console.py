"""Messages and progress for people. All of it goes to stderr, which keeps stdout for results."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LOG_INTERVAL_SECONDS = 10.0
REDRAW_INTERVAL_SECONDS = 0.25

Advance = Callable[[float, str], None]


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(title: str, total: float, done: float = 0.0) -> Iterator[Advance]:
    """Yield `advance(amount, detail)`, which shows the share done and the time left.

    A terminal gets one line that is redrawn; a log gets a line now and then. Drawing happens only inside
    `advance`, as a drawing thread would compete with the kernel being timed.
    """
    terminal = sys.stderr.isatty()
    interval = REDRAW_INTERVAL_SECONDS if terminal else LOG_INTERVAL_SECONDS
    started = shown = time.monotonic()
    head_start = done

    def advance(amount: float, detail: str) -> None:
        nonlocal done, shown
        done += amount
        now = time.monotonic()
        if now - shown < interval:
            return
        shown = now
        line = f"{title}: "
        if head_start < done <= total:
            left = timedelta(seconds=round((now - started) * (total - done) / (done - head_start)))
            line += f"{done / total:.0%}, about {left} left, "
        if terminal:
            # Wrapping is switched off around the line, so that a long one cannot scroll the screen.
            print(f"\r\x1b[K\x1b[?7l{line}{detail}\x1b[?7h", end="", file=sys.stderr, flush=True)
        else:
            say(line + detail)

    try:
        yield advance
    finally:
        if terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

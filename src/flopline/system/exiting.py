"""How a command ends: on bad input, a closed stream or Ctrl-C, with one line and no traceback."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from flopline.errors import BadInput


def exit_status(command: Callable[[], int]) -> int:
    """Run a command, and return its exit status."""
    atexit.register(gc.freeze)  # Python would otherwise spend a tenth of a second on garbage as it exits.
    _prepare_streams()
    with _noting_interrupts() as interrupted:
        try:
            status = command()
            sys.stdout.flush()
            return status
        except BaseException as error:
            # An import that is interrupted may raise some other exception in place of KeyboardInterrupt.
            if not (interrupted.is_set() or isinstance(error, KeyboardInterrupt)):
                return _status_after(error)
            _say("\nflopline: interrupted; run the same command again to resume")
            return 128 + signal.SIGINT


def _status_after(error: BaseException) -> int:
    if not isinstance(error, BadInput | OSError):
        raise error
    _drop_unwritable_output()
    if isinstance(error, BrokenPipeError):
        return 128 + signal.SIGPIPE
    if isinstance(error, OSError) and error.filename and not error.filename2:
        _say(f"flopline: {error.filename}: {error.strerror}")
    else:
        _say(f"flopline: {error}")
    return 2


def _say(message: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(message, file=sys.stderr)


def _prepare_streams() -> None:
    for descriptor, name in enumerate(["stdin", "stdout", "stderr"]):
        if getattr(sys, name) is None:
            # It was closed. The next file to be opened would get its number, and a worker's output with that.
            _point_at_null(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", errors="backslashreplace"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A user's names may not fit the locale.


def _drop_unwritable_output() -> None:
    """Python would otherwise try to write it again as it exits, and print a further error."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            _point_at_null(stream.fileno())


def _point_at_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)
    os.set_inheritable(descriptor, True)


@contextmanager
def _noting_interrupts() -> Iterator[threading.Event]:
    """Yield an event that Ctrl-C sets. If the signal is ignored, or has a handler of the caller's, it is left alone."""
    interrupted = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)

"""One benchmark at a time on a device, across projects and users."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from flopline import console
from flopline.devices.hardware import Hardware, label


@contextmanager
def hold_device(hardware: Hardware) -> Iterator[None]:
    # Not under TMPDIR, which schedulers set apart for each job.
    folder = Path(os.environ.get("FLOPLINE_LOCKS") or "/tmp/flopline-locks")
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o777)
    lock = FileLock(folder / f"{label(hardware.device)}.lock", mode=0o666)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        console.say(f"Waiting for another benchmark to finish on {hardware.device}")
        lock.acquire(poll_interval=0.5)
    try:
        yield
    finally:
        lock.release()

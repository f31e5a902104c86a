"""The fork server: it imports torch once, so that a fresh worker takes milliseconds to start.

It runs no torch operation, because thread pools and accelerators do not survive a fork. When the runner's
end of the connection closes, for whatever reason, it kills every worker and whatever they started.
"""

import faulthandler
import gc
import os
import signal
import warnings
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import NoReturn

from flopline.engine import worker
from flopline.engine.lifetime import die_with_parent


def main(descriptor: int) -> NoReturn:
    warnings.filterwarnings("ignore", message="Sparse (.* support is in beta|invariant checks)")
    connection = Connection(descriptor)
    workers: set[int] = set()
    try:
        while True:
            request, argument = connection.recv()
            if request == "fork":
                for module in argument:
                    import_module(module)
                pid = _fork(recv_handle(connection), connection)
                workers.add(pid)
                connection.send(pid)
            else:
                workers.remove(argument)
                connection.send(_end(argument))
    except (EOFError, ConnectionError):
        pass
    finally:
        for pid in workers:
            _end(pid)
    os._exit(0)  # tearing torch down would take a third of a second


def _fork(descriptor: int, own: Connection) -> int:
    gc.freeze()  # a worker's collections then leave the shared pages untouched
    pid = os.fork()
    if pid:
        os.setpgid(pid, pid)
        os.close(descriptor)
        return pid
    try:
        own.close()
        die_with_parent()
        faulthandler.enable()
        with suppress(OSError):  # should memory run out after all, the worker is the one to go
            Path("/proc/self/oom_score_adj").write_text("1000")
        os.set_inheritable(descriptor, False)
        worker.serve(Connection(descriptor))
    finally:
        os._exit(0)


def _end(pid: int) -> int:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

"""The fork server. It imports torch once, so that a fresh worker takes only milliseconds to start.

It runs no torch operation, because thread pools and accelerators do not survive a fork. When it is told to end, or
its connection closes for whatever reason, it kills every worker and whatever they started.
"""

import faulthandler
import gc
import os
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import NoReturn

import psutil

import flopline.engine.worker.subjects
import flopline.engine.worker.trial  # noqa: F401 (Workers need these two, which import torch.)
from flopline.engine.processes.server import EndWorker, StartWorker
from flopline.engine.processes.servers import Servers
from flopline.engine.worker import steps
from flopline.system.lifetime import adopt_orphans, die_with_parent


def main(descriptor: int) -> NoReturn:
    warnings.filterwarnings("ignore", message="Sparse (.* support is in beta|invariant checks)")
    connection = Connection(descriptor)
    workers: set[int] = set()
    adopt_orphans()
    signal.signal(signal.SIGTERM, lambda *_: _shut_down(workers))
    try:
        while True:
            request = connection.recv()
            if isinstance(request, EndWorker):
                code = _end(request.pid)
                workers.remove(request.pid)
                _end_orphans(workers)
                connection.send(code)
            else:
                for module in request.preload:
                    import_module(module)
                pid = _fork(request, connection)
                workers.add(pid)
                connection.send(pid)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        pass
    except Exception:
        traceback.print_exc()
    _shut_down(workers)


def _shut_down(workers: set[int]) -> NoReturn:
    for pid in workers:
        _end(pid)
    _end_orphans(set())
    os._exit(0)  # Tearing torch down would take a third of a second.


def _fork(request: StartWorker, own: Connection) -> int:
    descriptor, stderr = recv_handle(own), recv_handle(own)
    gc.freeze()  # A worker's garbage collections then leave the shared pages untouched.
    pid = os.fork()
    if pid:
        os.setpgid(pid, pid)
        os.close(descriptor)
        os.close(stderr)
        return pid
    try:
        own.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        die_with_parent()
        adopt_orphans()  # What a worker has started then comes to the server only when that worker ends.
        # A server may outlast many runs, so each worker takes over the session's present folder, path and stderr.
        os.chdir(request.folder)
        sys.path[:] = dict.fromkeys([*request.import_path, *sys.path])
        os.dup2(stderr, 1)  # What a kernel prints must not land in the JSON on stdout.
        os.dup2(stderr, 2)
        faulthandler.enable()
        with suppress(OSError):  # If memory runs out after all, Linux should kill the worker first.
            Path("/proc/self/oom_score_adj").write_text("1000")
        os.set_inheritable(descriptor, False)
        if request.is_branch:
            main(descriptor)
        gc.enable()
        Servers.is_worker_process = True
        steps.serve(Connection(descriptor))
    finally:
        os._exit(0)


def _end(pid: int) -> int:
    """Kill a process and its group, and return its exit code."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    with suppress(ChildProcessError):
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return -signal.SIGKILL


def _end_orphans(workers: set[int]) -> None:
    """Kill what ended workers have left behind outside their groups. Each kill may leave further orphans."""
    with suppress(PermissionError):
        while orphans := {child.pid for child in psutil.Process().children()} - workers:
            for pid in orphans:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)

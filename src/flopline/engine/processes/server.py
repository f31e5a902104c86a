"""The session's handle on a fork server. It needs few imports, so that a command can start a server first of all."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path

import psutil

from flopline.engine.workspace import Python
from flopline.errors import BadInput
from flopline.sources import PACKAGE

# The garbage collector is off in a server, where it would only slow down the imports. Each worker turns it on.
START = (
    "import gc, json, sys; gc.disable(); before, after = json.loads(sys.argv[1]); "
    "sys.path[:] = dict.fromkeys(before + sys.path + after); "
    "from flopline.engine.processes import torch_path; torch_path.avoid_special_characters(); "
    "from flopline.engine.processes.fork_server import main; main(int(sys.argv[2]))"
)


@dataclass(frozen=True)
class StartWorker:
    """A request to the server. Two descriptors follow it: the worker's end of a pipe, and the session's stderr."""

    preload: Sequence[str]  # The server imports these modules first, so that its later workers need not.
    folder: Path
    import_path: Sequence[str]
    is_branch: bool = False  # Whether the new process is to be a fork server itself.


@dataclass(frozen=True)
class EndWorker:
    pid: int


@dataclass(frozen=True)
class Child:
    """A process that a server has forked, which is a worker or a branch."""

    server: Connection
    pid: int
    connection: Connection

    def has_died(self) -> bool:
        try:
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


class Server:
    """A fork server. Its process starts when it is first needed, and again after `close`."""

    def __init__(self, environment: Mapping[str, str], python: Python | None = None) -> None:
        self.environment, self.python = environment, python
        self._process: subprocess.Popen[bytes] | None = None
        self._branch: Child | None = None

    @property
    def executable(self) -> str:
        return self.python.executable if self.python else sys.executable

    def start(self) -> subprocess.Popen[bytes]:
        """Start the process without waiting for it, so that it imports torch while this process does other work."""
        if self._process and self._process.poll() is not None:
            self.close()
        if not self._process:
            own_path = Python(sys.executable, (*_import_path(), str(PACKAGE.parent)))
            python = self.python or own_path
            self._connection, theirs = Pipe()
            with theirs:
                paths = json.dumps([python.before, python.after])
                self._process = subprocess.Popen(
                    [python.executable, "-P", "-c", START, paths, str(theirs.fileno())],
                    env=self.environment,
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.DEVNULL,
                    stdout=2,
                    start_new_session=True,  # Ctrl-C does not reach it, so it lives to end its workers.
                )
        return self._process

    def close(self) -> None:
        if self._process:
            self._connection.close()
            self._process.terminate()
            self._process.wait()
            self._process = self._branch = None

    def fork(self, preload: Sequence[str], *, from_branch: bool = False) -> Child:
        """Start a worker.

        What a server imports stays in all its later workers. So that it cannot change a time, workers that only
        inspect an operation come from a branch, which is a copy of the server that is forked when it is first needed.
        """
        self.start()
        request = StartWorker(preload, Path.cwd(), () if self.python else _import_path())
        try:
            if not from_branch:
                return _forked(self._connection, request)
            if not self._branch or self._branch.has_died():
                self._branch = _forked(self._connection, replace(request, preload=(), is_branch=True))
            return _forked(self._branch.connection, request)
        except (EOFError, ConnectionError):
            message = f"workers cannot start under {self.executable}; the error above says why"
            raise BadInput(f"{message}. Are torch and Flopline's other requirements installed there?") from None


def _forked(server: Connection, request: StartWorker) -> Child:
    ours, theirs = Pipe()
    with theirs:
        server.send(request)
        for descriptor in (theirs.fileno(), 2):
            send_handle(server, descriptor, None)
        return Child(server, server.recv(), ours)


def _import_path() -> list[str]:
    return [str(Path(folder).absolute()) for folder in sys.path]

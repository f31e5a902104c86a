"""The fork servers of a session. They stay for the next session, so that only a process's first run waits for torch."""

import atexit
import os
from collections.abc import Iterable
from typing import NamedTuple

from flopline.engine.processes.server import Server
from flopline.engine.processes.vault import Vault
from flopline.engine.workspace import Python, Workspace
from flopline.errors import BadInput

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
# These would lower the thread count without the result showing it.
THREAD_CAPS = ("OMP_THREAD_LIMIT", "OMP_DYNAMIC", "MKL_DOMAIN_NUM_THREADS")
# pytest changes this for every test. A worker that inherited it would need a new server each time.
CHANGING_VARIABLES = ("PYTEST_CURRENT_TEST",)
# glibc raises its thresholds as a process frees large blocks, so a call that allocates would depend on the
# cases before it. These are the values at which a long-running process ends up.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20)}
MAX_IDLE_SERVERS = 3  # Each holds a few hundred MiB.


class ServerKey(NamedTuple):
    """Everything that is fixed once a server has started. Workers that agree in it share a server."""

    python: Python | None
    environment: tuple[tuple[str, str], ...]


_idle: dict[ServerKey, Server] = {}  # The servers that earlier sessions left, with the oldest first.
os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def close_idle_servers(keep: int = 0) -> None:
    while len(_idle) > keep:
        _idle.pop(next(iter(_idle))).close()


def worker_environment(threads: int, variables: Iterable[tuple[str, str]] = ()) -> dict[str, str]:
    dropped = (*THREAD_CAPS, *CHANGING_VARIABLES)
    inherited = {name: value for name, value in os.environ.items() if name not in dropped}
    # A backend that torch loaded by itself could start its runtime in the server, and would not survive the fork.
    fixed = {"MKL_DYNAMIC": "false", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    given = dict(variables)
    merged = {**ALLOCATOR, **inherited, **dict.fromkeys(THREAD_VARIABLES, str(threads)), **fixed, **given}
    return {name: value for name, value in merged.items() if given.get(name) != ""}


def _key(workspace: Workspace, threads: int) -> ServerKey:
    environment = worker_environment(threads, workspace.variables)
    return ServerKey(workspace.python, tuple(sorted(environment.items())))


class Servers:
    is_worker_process = False  # A worker sets this, because it must start no workers of its own.

    def __init__(self) -> None:
        if self.is_worker_process:
            raise BadInput(
                "a module that a worker imports calls Flopline at its top level; "
                'move that call under `if __name__ == "__main__":`'
            )
        self.vault = Vault()
        self._in_use: dict[ServerKey, Server] = {}

    def get(self, workspace: Workspace, threads: int) -> Server:
        """Return a started server."""
        key = _key(workspace, threads)
        if key not in self._in_use:
            idle = _idle.pop(key, None)
            self._in_use[key] = idle or Server(dict(key.environment), key.python)
        self._in_use[key].start()
        return self._in_use[key]

    def restart(self, users: Iterable[tuple[Workspace, int]]) -> None:
        """End the servers of these workspaces and thread counts, so that their next workers come from new ones."""
        for workspace, threads in set(users):
            if server := self._in_use.get(_key(workspace, threads)):
                server.close()

    def release(self, *, keep_running: bool) -> None:
        """Leave the servers to the next session, or end every server of this process."""
        for key, server in self._in_use.items():
            if key.python or key in _idle:  # Another Python's server imports from a folder that is about to go.
                server.close()
            else:
                _idle[key] = server
        self._in_use.clear()
        close_idle_servers(keep=MAX_IDLE_SERVERS if keep_running else 0)

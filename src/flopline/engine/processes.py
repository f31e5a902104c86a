"""The runner's handles on the fork server and its workers."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import Any, Self

import psutil

from flopline.engine.measurement import Visit
from flopline.errors import BadInput

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
# These would cap the thread count behind the result's back.
THREAD_CAPS = ("OMP_THREAD_LIMIT", "OMP_DYNAMIC", "MKL_DOMAIN_NUM_THREADS")

# glibc raises its thresholds as a process frees large blocks, so a call that allocates would depend on the
# cases before it. These are the values at which a long-running process ends up.
ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(64 * 2**20)}

SHUTDOWN_SECONDS = 1.0
START = (
    "import json, sys; before, after = json.loads(sys.argv[1]); "
    "sys.path[:] = dict.fromkeys(before + sys.path + after); "
    "from flopline.engine.server import main; main(int(sys.argv[2]))"
)


@dataclass(frozen=True)
class Python:
    """An interpreter, and the folders that go before and after its own on the import path."""

    executable: str
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()


class StepFailed(Exception):
    def __init__(self, visit: Visit) -> None:
        super().__init__(visit.reason)
        self.visit = visit


def worker_environment(threads: int) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in THREAD_CAPS}
    # A backend that torch loaded by itself could start its runtime in the server, and would not survive the fork.
    fixed = {"MKL_DYNAMIC": "false", "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    return {**ALLOCATOR, **inherited, **dict.fromkeys(THREAD_VARIABLES, str(threads)), **fixed}


class Server:
    """Starts on the first request for a worker."""

    def __init__(self, environment: Mapping[str, str], python: Python | None = None) -> None:
        self.environment = environment
        self.python = python or Python(sys.executable, tuple(sys.path))
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._process:
            self._connection.close()
            if not self._used:
                self._process.kill()  # it has no workers to end, and may still be importing
            self._process.wait()
            self._process = None

    def _start(self) -> subprocess.Popen[bytes]:
        self._connection, theirs = Pipe()
        self._used = False
        paths = json.dumps([self.python.before, self.python.after])
        with theirs:
            return subprocess.Popen(
                [self.python.executable, "-P", "-c", START, paths, str(theirs.fileno())],
                env=self.environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a kernel prints must not land in the JSON on stdout
                start_new_session=True,  # out of reach of Ctrl-C, so that it lives to clean up
            )

    def start(self) -> subprocess.Popen[bytes]:
        """Returns at once, so that several servers can import torch side by side."""
        if self._process and self._process.poll() is not None:
            self.close()
        self._process = self._process or self._start()
        return self._process

    def fork(self, preload: Sequence[str]) -> "Worker":
        process, self._used = self.start(), True
        ours, theirs = Pipe()
        try:
            with theirs:
                self._connection.send(("fork", list(preload)))
                send_handle(self._connection, theirs.fileno(), process.pid)
                return Worker(self, self._connection.recv(), ours, process)
        except (EOFError, ConnectionError):
            message = f"workers cannot start under {self.python.executable}; the error above says why"
            raise BadInput(f"{message}. Are torch and Flopline's other requirements installed there?") from None

    def end(self, worker: "Worker") -> int:
        """Kill a worker if it still lives, and return its exit code."""
        if worker.parent is self._process:
            with suppress(EOFError, OSError):
                self._connection.send(("end", worker.pid))
                code: int = self._connection.recv()
                return code
        return -signal.SIGKILL


class Worker:
    """Runs only during a step. Between steps it is stopped, or its idle threads would spin into a rival's turn."""

    def __init__(self, server: Server, pid: int, connection: Any, parent: object) -> None:
        self.server, self.pid, self.connection, self.parent = server, pid, connection, parent
        self.alive = True
        self.busy_seconds = 0.0

    def step(self, name: str, *arguments: Any, timeout: float) -> Any:
        """Return the step's answer, or raise StepFailed."""
        start = time.monotonic()
        try:
            self._signal(signal.SIGCONT)
            self.connection.send((name, arguments))
            if not self.connection.poll(max(0.0, timeout)):
                self.end()
                raise StepFailed(Visit(status="timeout", reason=f"stopped in its `{name}` step"))
            answer = self.connection.recv()
            self._signal(signal.SIGSTOP)
        except (EOFError, ConnectionError):
            if (code := self.end()) in (-signal.SIGTERM, -signal.SIGKILL):
                time.sleep(SHUTDOWN_SECONDS)  # if the whole job is being ended, this is no fault to record
            raise StepFailed(Visit(status="error", reason=_death(code))) from None
        finally:
            self.busy_seconds += time.monotonic() - start
        if isinstance(answer, Visit) and answer.status != "ok":
            raise StepFailed(answer)
        return answer

    def resident_bytes(self) -> int:
        try:
            return psutil.Process(self.pid).memory_info().rss
        except psutil.Error:
            return 0

    def end(self) -> int:
        if not self.alive:
            return 0
        self.alive = False
        code = self.server.end(self)
        self.connection.close()
        return code

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)


def _death(code: int) -> str:
    if code >= 0:
        return f"the worker exited with status {code}"
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"the worker was killed by signal {-code} ({signal.strsignal(-code)}){hint}"

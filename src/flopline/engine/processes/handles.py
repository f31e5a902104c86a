"""The session's handle on a worker process."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar

import psutil

from flopline.engine.measurement import Measurement
from flopline.engine.processes.server import Child, EndWorker
from flopline.engine.processes.vault import Request, Vault
from flopline.engine.worker.steps import Failure, Worker
from flopline.errors import BadInput

P = ParamSpec("P")
T = TypeVar("T")

SHUTDOWN_SECONDS = 1.0
STOP_SECONDS = 0.005  # The longest wait for a worker to stop.
STOP_POLL_SECONDS = 5e-5
POLL_SECONDS = 0.5  # While it waits for a step, the session looks this often whether the worker still lives.


class StepFailed(Exception):
    def __init__(self, measurement: Measurement) -> None:
        super().__init__(measurement.reason)
        self.measurement = measurement


class WorkerProcess:
    """A worker runs only during a step. Otherwise it is stopped, or its idle threads would spin in a rival's turn."""

    def __init__(self, child: Child, vault: Vault) -> None:
        self._child, self.pid, self.connection, self.vault = child, child.pid, child.connection, vault
        self.alive = True
        self.step_seconds = 0.0  # The time that the last step took, less any for which this process was suspended.

    def call(
        self, timeout: float, step: Callable[Concatenate[Worker, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Have the worker carry out a step, and return its answer. A step that fails raises StepFailed."""
        self.step_seconds = 0.0
        try:
            self._signal(signal.SIGCONT)
            self.connection.send((step, args, kwargs))
            while True:
                if not self._wait_for_answer(timeout):
                    self.end()
                    reason = f"stopped in its `{getattr(step, '__name__', step)}` step"
                    raise StepFailed(Measurement(status="timeout", reason=reason))
                answer: Any = self.connection.recv()
                if not isinstance(answer, Request):
                    break
                self.vault.serve(answer, self.connection)
            self._stop()
        except (EOFError, ConnectionError):
            code = self.end()
            if code in (-signal.SIGTERM, -signal.SIGKILL):
                # If a scheduler is ending the whole job, this process dies meanwhile, and records no failure.
                time.sleep(SHUTDOWN_SECONDS)
            raise StepFailed(Measurement(status="error", reason=_describe_exit(code))) from None
        if isinstance(answer, Failure):
            raise BadInput(answer.measurement.reason) if answer.is_bad_input else StepFailed(answer.measurement)
        returned: T = answer
        return returned

    def _wait_for_answer(self, timeout: float) -> bool:
        """Say whether an answer came in time. If the worker has died, raise EOFError."""
        while True:
            start = time.monotonic()
            has_answer = self.connection.poll(max(0.0, min(POLL_SECONDS, timeout - self.step_seconds)))
            seconds = time.monotonic() - start
            # A wait that overran by so much was suspended, by Ctrl-Z or by a scheduler, and is no fault of the kernel.
            self.step_seconds += seconds if seconds < 2 * POLL_SECONDS else 0.0
            if has_answer:
                return True
            if self._child.has_died():
                raise EOFError  # The pipe itself stays open for as long as a forked child of the worker lives.
            if self.step_seconds >= timeout:
                return False

    def resident_bytes(self) -> int:
        try:
            return psutil.Process(self.pid).memory_info().rss
        except psutil.Error:
            return 0

    def end(self) -> int:
        """Kill the worker if it still lives, and return its exit code."""
        if not self.alive:
            return 0
        self.alive = False
        with self.connection, suppress(EOFError, OSError):  # A server that has been closed has ended its workers.
            self._child.server.send(EndWorker(self.pid))
            code: int = self._child.server.recv()
            return code
        return -signal.SIGKILL

    def _stop(self) -> None:
        """Stop the worker, and if it has several threads, wait until that has happened.

        Its threads stop only once one of them has had a core to take the signal. If the next worker got there first,
        they would go on spinning, and hold up that worker's threads for milliseconds.
        """
        self._signal(signal.SIGSTOP)
        deadline = time.monotonic() + STOP_SECONDS
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            while process.num_threads() > 1 and process.status() != psutil.STATUS_STOPPED:
                if time.monotonic() > deadline:
                    return
                time.sleep(STOP_POLL_SECONDS)

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"the worker exited with status {code}"
    hint = ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
    return f"the worker was killed by signal {-code} ({signal.strsignal(-code)}){hint}"

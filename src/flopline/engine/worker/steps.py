"""A worker process. It holds one kernel, and carries out the steps that the session sends it.

The session imports this module to name those steps, so torch is imported only inside them.
"""

import faulthandler
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flopline.devices.ceilings import Ceilings
from flopline.engine.job import Job
from flopline.engine.measurement import Measurement, Profile, RoundSoFar, Verified, failed_measurement
from flopline.engine.outcomes import Outcome, Posed
from flopline.engine.processes.vault import DistantVault
from flopline.engine.protocol import Turn
from flopline.engine.worker import heap, own_tree
from flopline.engine.worker.compiler import Compiler
from flopline.engine.workspace import Workspace
from flopline.errors import BadInput
from flopline.operations.base import Case
from flopline.operations.code import Code
from flopline.sources import loaded
from flopline.system import storage
from flopline.system.lifetime import exit_in_forked_child

if TYPE_CHECKING:
    from flopline.checks.problem import Problem
    from flopline.devices.base import Device
    from flopline.engine.worker.trial import Trial

# Larger cases compute their truths anew, as sending them would take much of the time and all of the vault.
MAX_SHARED_BYTES = 2**26


@dataclass(frozen=True)
class Failure:
    """The answer to a step that raised an exception."""

    measurement: Measurement
    is_bad_input: bool  # The fault lies in the user's operation, not in the kernel.


class Worker:
    """The state of a worker process. The methods from `open` to `finish` are its steps."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._device: Device | None = None
        self._trial: Trial | None = None
        self._compiler = Compiler()
        self._scattered: list[bytearray] = []

    def open(self, job: Job, workspace: Workspace, kernel_digest: str = "") -> None:
        """Open the device, and load the operation."""
        from flopline.engine.worker.subjects import Subjects

        self._job, self._workspace = job, workspace
        sys.path[:0] = workspace.folders
        os.environ.update(workspace.cache_variables)
        self._device = import_module(job.hardware.module).Runtime(job.hardware, job.threads, kernel_digest)
        self.subjects = Subjects(job, self.device, job.problem.load())

    def load(self, kernel: Code) -> set[str]:
        """Import the kernel, and return the keywords that it names."""
        from flopline.checks.operands import named_keywords

        if self._workspace.revision:
            own_tree.enter(self._workspace.revision)
        self._function: Callable[..., Any] = kernel.load()
        self._require_own_code()
        self._keywords = named_keywords(self._function)
        return self._keywords

    def evaluate(self, function: Code, *arguments: Any) -> Any:
        """Call a function with the operation's maker of problems, and then with these arguments."""
        self.device.limit_memory()
        return function.load()(self.subjects.make_problem, *arguments)

    def ceilings(self) -> Ceilings | None:
        return self.device.ceilings()

    def compile(self, case: Case, folder: Path) -> float:
        """Run a kernel's compiler, which saves its model in the folder, and return the seconds that this took."""
        problem, start = self._problem(case), self.device.clock()
        self.subjects.compile(self._function, case, problem, folder)
        return self.device.clock() - start

    def begin(self, case: Case, compiled: Path | None, verified: Verified, checked_calls: int) -> None:
        """Prepare the kernel for a case, and check its first output. The last two come from its earlier rounds."""
        from flopline.checks.truths import Truths
        from flopline.engine.worker.trial import Trial

        job = self._job
        self.device.require_hardware()
        self._compiler.begin(case)
        self._scattered = heap.scatter()
        problem = self._problem(case)
        if self.device.place.type == "cpu" and case.bytes <= MAX_SHARED_BYTES:
            # Another Python or other variables could change how far the reference itself errs.
            process = [self._workspace.python and self._workspace.python.executable, self._workspace.variables]
            scope = storage.digest([job.family, job.depends_on.get("operation"), case.identity(), process])
            problem.truths = Truths(DistantVault(self._connection, scope))
        subject = self.subjects.subject(self._function, case, problem, job.effort(checked_calls), compiled, verified)
        heap.make_room(case.bytes)
        limit = job.protocol.latency_limit_us or case.latency_limit_us
        protocol = job.protocol.model_copy(update={"latency_limit_us": limit})
        self._trial = Trial(subject, protocol, cold=job.cache == "cold")

    def pose(self, case: Case, budget_bytes: int | None) -> Posed | Outcome:
        """Make a case's operands and run its reference, for `fuzz`. Both together may take only so much memory."""
        from flopline.engine.worker.probe import Probe

        self.device.require_hardware()
        self.device.limit_memory()
        self._probe = Probe(self.subjects, case)
        return self._probe.pose(budget_bytes)

    def probe(self, compiler: Code | None, *, reports_crash: bool) -> Outcome:
        """Check the kernel briefly on the case that was posed last."""
        if not reports_crash:
            faulthandler.disable()
        self._compiler.begin(self._probe.case.plain)
        return self._probe.check(self._function, compiler)

    def warm_up(self, seconds: float) -> float:
        return self.trial.warm_up(seconds)

    def take_turn(self, turn: Turn) -> None:
        self.trial.take_turn(turn)

    def profile(self) -> Profile:
        return self.trial.profile()

    def so_far(self) -> RoundSoFar:
        return self.trial.so_far()

    def start_over(self) -> None:
        self.trial.start_over()

    def finish(self) -> Measurement:
        """Check the kernel again, and return the round's measurement."""
        measurement = self.trial.finish()
        self._require_own_code()
        if self._workspace.tree and (libraries := loaded.loaded_libraries(self._workspace.tree)):
            measurement = replace(measurement, details={**measurement.details, "libraries": libraries})
        self._trial = None
        self.device.release()
        options = {name: value for name, value in self._job.options.items() if name in self._keywords}
        return replace(measurement, options=options, has_compiled=self._compiler.has_compiled)

    @property
    def device(self) -> "Device":
        assert self._device
        return self._device

    @property
    def trial(self) -> "Trial":
        assert self._trial
        return self._trial

    def _problem(self, case: Case) -> "Problem":
        self.device.limit_memory()
        return self.subjects.problem(case)

    def _require_own_code(self) -> None:
        if self._workspace.revision and (problem := loaded.foreign_code(self._workspace.revision)):
            raise BadInput(problem)

    def answer(self, step: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Carry out one step, and return what it returned or else a Failure."""
        try:
            if self._device:
                self._device.after_stop()
            with exit_in_forked_child():
                return step(self, *args, **kwargs)
        except BaseException as error:  # A kernel may even call sys.exit().
            self._trial = None
            if isinstance(error, BadInput):
                return Failure(Measurement(status="error", reason=str(error)), is_bad_input=True)
            messages = self._device.out_of_memory_messages if self._device else ()
            return Failure(failed_measurement(error, messages), is_bad_input=False)
        finally:
            sys.stdout.flush()
            if self._device:
                self._device.before_stop()


def serve(connection: Connection) -> None:
    """Carry out steps until the connection closes."""
    worker = Worker(connection)
    while True:
        try:
            step, args, kwargs = connection.recv()
        except EOFError:
            return
        connection.send(worker.answer(step, args, kwargs))

"""A user's operation as planning and the reports see it, which is how they see a built-in family."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from flopline.devices import host
from flopline.engine.job import Job
from flopline.engine.processes.handles import StepFailed
from flopline.engine.processes.pool import WorkerHandle
from flopline.engine.protocol import Protocol
from flopline.engine.session.session import Session
from flopline.engine.worker.steps import Worker
from flopline.engine.workspace import Workspace
from flopline.errors import BadInput
from flopline.families.user.cases import BASELINE, Counts, CustomCase, Declared, PlannedCase, Settings, declared_by
from flopline.operations.base import MAX_CASES
from flopline.operations.code import Code
from flopline.operations.family import Context, Family, Kernel, Resolved, as_argument
from flopline.results.fields import Origin
from flopline.results.record import Result
from flopline.sources import Sources, docstrings
from flopline.system import console

# Only workers import these modules, because they need torch.
MAKERS, COUNTING, KERNELBENCH = (f"{__package__}.{name}" for name in ("makers", "counting", "kernelbench"))


def names_an_operation(text: str) -> bool:
    """Say whether this is a dotted path or the path of a Python file, and not the name of a family."""
    parts = text.split(".")
    return text.endswith(".py") or (len(parts) > 1 and all(part.isidentifier() for part in parts))


def default_name(path: str) -> str:
    return Path(path).stem if path.endswith(".py") else path.rpartition(".")[2]


def reference_of(operation: Kernel) -> Kernel:
    """Make a kernel of the reference of an operation, which is loaded wherever that kernel is."""
    return Kernel(BASELINE, Code(f"{MAKERS}.reference_kernel_of", (operation.code,)), operation.source)


class CustomFamily(Family):
    settings = Settings
    baseline = BASELINE

    def __init__(self, name: str, path: str = "", passed: Kernel | None = None) -> None:
        """`name` is its section of the config. It is either found at `path`, or was `passed` from Python."""
        self.name, self.path, self.passed = name, path, passed

    def resolve(self, settings: Settings, context: Context) -> Resolved:
        problem, digest = self._find(context.sources)
        if context.in_process:
            declared = declared_by(problem.load().operation)
            planned = settings.plan_cases(declared)
        else:
            cases = (settings.cases, settings.variations, settings.dtype, settings.backward)
            question = ("operation", self.path, digest, *cases)
            problem, declared, planned = context.memo.get(question, partial(self._inspect, problem, settings, context))
        completed = settings.on(context.hardware.kind).model_copy(update={"planned": tuple(planned)})
        depends_on = {"family": context.sources.digest([problem.module]), "operation": digest}
        origin = Origin(operation=self.path, operation_source=digest)
        return Resolved(declared.name, problem, completed, depends_on, origin=origin, description=declared.description)

    def find_kernel(self, name: str, sources: Sources) -> Kernel:
        if name == BASELINE and sources.revision and self.path:
            return self._revisions_reference(sources)
        if name == BASELINE and sources.revision and self.passed:
            return reference_of(replace(self.passed, source=sources.revision.commit))
        if name == BASELINE:
            # Its source is the operation's, which the job depends on already.
            return Kernel(name, Code(f"{MAKERS}.reference_kernel"), source="")
        if not name.endswith(".py"):
            return super().find_kernel(name, sources)
        if not self.path.endswith(".py"):
            raise BadInput(f"{self.name}.kernels: only a KernelBench problem takes a file; write module.function")
        file = sources.find_file(name, f"{self.name}.kernels: unknown kernel '{name}'")
        code = Code(f"{KERNELBENCH}.solution_kernel", (str(file), str(self._problem_file)))
        description = docstrings.of_name("solution.ModelNew", lambda module: file if module == "solution" else None)
        return Kernel(name, code, sources.file_digest(file), description=description)

    def _revisions_reference(self, sources: Sources) -> Kernel:
        """Find the reference as a revision has it. It is only a kernel there, as the truth is today's."""
        problem = f"unknown operation '{self.path}'"
        if self.path.endswith(".py"):
            file = sources.find_file(self.path, problem)
            return Kernel(BASELINE, Code(f"{KERNELBENCH}.reference_kernel", (str(file),)), sources.file_digest(file))
        sources.require(self.path, problem)
        operation = Code(self.path)
        return reference_of(Kernel(self.path, operation, sources.digest([operation.module])))

    def settings_for(self, result: Result, root: Path) -> dict[str, Any]:
        return {"cases": [result.case]}

    def overrides_for(self, result: Result) -> list[str] | None:
        return [f"family={self.path}", f"cases=[{as_argument(result.case)}]"] if self.path else None

    def _find(self, sources: Sources) -> tuple[Code, str]:
        """Return the code that makes the operation's problems, and a digest of the user's part in it."""
        if self.passed:
            return Code(f"{MAKERS}.problem_maker", (self.passed.code,)), self.passed.source
        problem = f"unknown operation '{self.path}'"
        if not names_an_operation(self.path):
            raise BadInput(f"{self.name}.operation: {problem}; write module.name, or the path of a KernelBench problem")
        if self.path.endswith(".py"):
            self._problem_file = sources.find_file(self.path, problem)
            code = Code(f"{KERNELBENCH}.problem_maker", (str(self._problem_file),))
            return code, sources.file_digest(self._problem_file)
        sources.require(self.path, problem)
        operation = Code(self.path)
        return Code(f"{MAKERS}.problem_maker", (operation, self.path)), sources.digest([operation.module])

    def _inspect(self, problem: Code, settings: Settings, context: Context) -> tuple[Code, Declared, list[PlannedCase]]:
        """Have a worker on the CPU load the operation and count each case, as this process imports no torch."""
        protocol = Protocol(timeout=context.timeout)
        job = Job(family=self.name, problem=problem, hardware=host.cpu(), threads=context.threads, protocol=protocol)
        workspace = Workspace(context.sources.folders)
        with Session() as session, WorkerHandle(session.servers, job, workspace, inspects_with=COUNTING) as worker:
            try:
                declared: Declared = worker.call(Worker.evaluate, Code(f"{COUNTING}.declared"))
            except StepFailed as failure:
                raise BadInput(f"operation {self.path or self.name} cannot be loaded: {failure}") from None
            planned = _counted(settings.plan_cases(declared), worker, declared.name)
            if context.with_revision and not self.path.endswith(".py"):
                # A copy spares the revision's workers importing the operation's module from the working tree,
                # which might load a library there. If no copy can be made, they import it after all.
                with suppress(StepFailed):
                    copy = Code(pickled=worker.call(Worker.evaluate, Code(f"{COUNTING}.detached")))
                    problem = Code(f"{MAKERS}.problem_maker", (copy,))
        return problem, declared, planned


def _counted(cases: Sequence[PlannedCase], worker: WorkerHandle, name: str) -> list[PlannedCase]:
    if len(cases) > MAX_CASES:
        raise BadInput(f"{name} has more than {MAX_CASES:,} cases; split them over several runs")
    counted = []
    with console.progress(f"counting {name}", len(cases)) as advance:
        for planned in cases:
            case = CustomCase(dtype=planned.dtype, fields=planned.fields)
            worker.cost_seconds = 0.0
            try:
                counts = worker.call(Worker.evaluate, Code(f"{COUNTING}.count"), case)
            except StepFailed as failure:
                if failure.measurement.status not in ("unsupported", "out_of_memory"):
                    raise BadInput(f"operation {name}, case {case.name}: it cannot be run once: {failure}") from None
                counts = Counts()  # Measuring meets the same obstacle, and then records it as the result.
            counted.append(planned.model_copy(update={"counts": counts}))
            advance(1, case.name)
    return counted

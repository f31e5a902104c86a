"""A worker process: it holds one kernel, and carries out the steps that the runner sends."""

import pkgutil
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from flopline.devices.base import Device
from flopline.errors import Unsupported, WrongOutput
from flopline.families import problem_module
from flopline.families.base import Case
from flopline.families.problem import Problem
from flopline.measure.job import Job
from flopline.measure.trial import Trial, named_keywords, prepare
from flopline.measure.visit import Visit

MAX_REASON = 600


class Steps:
    """Each public method is a step. One that raises is answered with a failed Visit."""

    job: Job
    device: Device
    function: Callable[..., Any]
    trial: Trial | None = None
    warm = False

    def open(self, job: Job) -> None:
        self.job = job
        self.device = import_module(job.hardware.module).Runtime(job.hardware, job.threads)

    def load(self, path: str, folders: Sequence[str]) -> set[str]:
        """Import the kernel, and return the keywords that it names."""
        sys.path[:0] = folders
        module, _, name = path.rpartition(".")
        self.function = pkgutil.resolve_name(f"{module}:{name}")
        return named_keywords(self.function)

    def compile(self, case: Case, folder: Path) -> float:
        problem = self._problem(case)
        start = self.device.clock()
        prepare(self.function, problem, self._offered(case, folder))
        return self.device.clock() - start

    def begin(self, case: Case, compiled: Path | None, verified: dict[str, list[float]]) -> None:
        self.trial = Trial(
            self.function,
            self._problem(case),
            self.device,
            self.job.protocol,
            cold=self.job.cache == "cold",
            offered=self._offered(case, compiled),
            verified=verified,
        )

    def turn(self) -> None:
        assert self.trial
        self.trial.take_turn(warm_machine=not self.warm)
        self.warm = True

    def finish(self) -> Visit:
        assert self.trial
        trial, self.trial = self.trial, None
        named = named_keywords(self.function)
        return replace(trial.finish(), options={k: v for k, v in self.job.options.items() if k in named})

    def _problem(self, case: Case) -> Problem:
        self.device.configure(case.dtype)
        problem: Problem = import_module(problem_module(self.job.family)).Problem(case, self.device.place)
        return problem

    def _offered(self, case: Case, compiled: Path | None) -> dict[str, Any]:
        return {**case.identity(), "threads": self.job.threads, "compiled": compiled, **self.job.options}


def serve(connection: Connection) -> None:
    steps = Steps()
    while True:
        try:
            name, arguments = connection.recv()
        except EOFError:
            return
        try:
            answer = getattr(steps, name)(*arguments)
        except BaseException as error:  # a kernel may call sys.exit()
            steps.trial = None
            answer = failure(error)
        sys.stdout.flush()
        connection.send(answer)


def failure(error: BaseException) -> Visit:
    text = " ".join(str(error).split())[:MAX_REASON]
    if isinstance(error, WrongOutput):
        return Visit(status="wrong", reason=text, error=getattr(error, "error", None))
    if isinstance(error, Unsupported | NotImplementedError):  # the second is how torch says it
        return Visit(status="unsupported", reason=text or type(error).__name__)
    # torch's CPU allocator raises a plain RuntimeError.
    if (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or "can't allocate memory" in text
        or "bad_alloc" in text
    ):
        return Visit(status="out_of_memory", reason=text or "an allocation failed")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    theirs = [f for f in frames if "site-packages" not in f.filename and "/flopline/measure/" not in f.filename]
    place = f" (at {Path(theirs[-1].filename).name}:{theirs[-1].lineno})" if theirs else ""
    return Visit(status="error", reason=f"{type(error).__name__}: {text}{place}")

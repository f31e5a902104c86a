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

from flopline import kernels
from flopline.devices.base import Device
from flopline.devices.ceilings import Ceilings
from flopline.engine.job import Job
from flopline.engine.measurement import Visit
from flopline.engine.operands import Operands, named_keywords
from flopline.engine.trial import Trial
from flopline.errors import Unsupported, WrongOutput
from flopline.families import problem_module
from flopline.operations.base import Case
from flopline.operations.problem import Problem

MAX_REASON = 600
FOLLOWER_WARMUP_SHARE = 0.25
# These come as a plain RuntimeError.
NO_MEMORY = ("can't allocate memory", "bad_alloc", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")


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
        for folder in folders:
            # Another revision of Flopline lends its kernels. The code that measures them stays the same.
            if (theirs := Path(folder, "flopline/kernels")).is_dir():
                kernels.__path__[:] = [str(theirs)]
        module, _, name = path.rpartition(".")
        self.function = pkgutil.resolve_name(f"{module}:{name}")
        return named_keywords(self.function)

    def ceilings(self) -> Ceilings | None:
        return self.device.ceilings()

    def compile(self, case: Case, folder: Path) -> float:
        problem = self._problem(case)
        start = self.device.clock()
        Operands(problem, lambda operand: operand).prepare(self.function, self._offered(case, folder))
        return self.device.clock() - start

    def begin(self, case: Case, compiled: Path | None, verified: dict[str, list[float]]) -> None:
        self.device.claim()
        limit = self.job.protocol.latency_limit_us or case.latency_limit_us
        self.trial = Trial(
            self.function,
            self._problem(case),
            self.device,
            self.job.protocol.model_copy(update={"latency_limit_us": limit}),
            cold=self.job.cache == "cold",
            offered=self._offered(case, compiled),
            verified=verified,
        )

    def turn(self, leading: bool) -> None:
        """A fresh worker that follows a rival finds the machine warm, and has only itself to warm."""
        assert self.trial
        self.trial.take_turn(warmup_share=0.0 if self.warm else 1.0 if leading else FOLLOWER_WARMUP_SHARE)
        self.warm = True

    def burst(self, seconds: float) -> float:
        assert self.trial
        return self.trial.burst(seconds)

    def finish(self) -> Visit:
        assert self.trial
        trial, self.trial = self.trial, None
        named = named_keywords(self.function)
        visit = replace(trial.finish(), options={k: v for k, v in self.job.options.items() if k in named})
        del trial
        self.device.release()
        return visit

    def _problem(self, case: Case) -> Problem:
        self.device.configure(case.dtype)
        problem: Problem = import_module(problem_module(self.job.family)).Problem(case, self.device.place)
        problem.may_be_short = self.device.remote
        return problem

    def _offered(self, case: Case, compiled: Path | None) -> dict[str, Any]:
        hardware = self.job.hardware
        context = {"threads": self.job.threads, "compiled": compiled, hardware.kind: hardware.facts}
        return {**case.identity(), **context, **self.job.options}


def serve(connection: Connection) -> None:
    steps = Steps()
    while True:
        try:
            name, arguments = connection.recv()
        except EOFError:
            return
        try:
            if name != "open":
                steps.device.after_stop()
            answer = getattr(steps, name)(*arguments)
        except BaseException as error:  # a kernel may call sys.exit()
            steps.trial = None
            answer = failure(error)
        sys.stdout.flush()
        if hasattr(steps, "device"):
            steps.device.before_stop()
        connection.send(answer)


def failure(error: BaseException) -> Visit:
    text = " ".join(str(error).split())[:MAX_REASON]
    if isinstance(error, WrongOutput):
        return Visit(status="wrong", reason=text, error=getattr(error, "error", None))
    if isinstance(error, Unsupported | NotImplementedError):  # the second is how torch says it
        return Visit(status="unsupported", reason=text or type(error).__name__)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(words in text for words in NO_MEMORY):
        return Visit(status="out_of_memory", reason=text or "an allocation failed")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    theirs = [f for f in frames if "site-packages" not in f.filename and "/flopline/engine/" not in f.filename]
    place = f" (at {Path(theirs[-1].filename).name}:{theirs[-1].lineno})" if theirs else ""
    return Visit(status="error", reason=f"{type(error).__name__}: {text}{place}")

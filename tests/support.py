"""Helpers for the tests."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pytest

from flopline.checks.settings import KernelContext
from flopline.checks.skipped_work import CHECKED_CALLS
from flopline.checks.subject import Subject
from flopline.cli.main import main
from flopline.devices import host
from flopline.devices.cpu.runtime import Runtime
from flopline.engine.job import Candidate, Entry, Job
from flopline.engine.measurement import Measurement, failed_measurement
from flopline.engine.protocol import Protocol
from flopline.engine.session.build_result import build_result
from flopline.engine.session.turns import long_turns
from flopline.engine.worker.trial import Trial
from flopline.engine.workspace import Workspace
from flopline.families import built_in as families
from flopline.families.sparse.datasets import smtx
from flopline.operations.base import select_cases
from flopline.operations.code import Code
from flopline.operations.family import Kernel
from flopline.results.record import Result
from flopline.schema import validate

REPOSITORY = Path(__file__).parents[1]
FAST = ["device=cpu", "protocol.seconds=0.004", "protocol.warmup_seconds=0", "protocol.rounds=1"]
TEN = ["family=gemm", *FAST, f"gemm.cases=[{','.join(f'{m}x4x4' for m in range(1, 11))}]", "gemm.kernels=probes.logs"]


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)

    @property
    def by_kernel(self):
        return {result["kernel"].rpartition(".")[2]: result for result in self.json}

    def refused(self, *words):
        """Exit 2 with one message that has these words."""
        assert self.status == 2, self
        message = self.stderr.strip().splitlines()[-1]
        assert "Traceback" not in self.stderr and message.startswith("flopline: ") and not self.stdout
        for word in words:
            assert word in message


class Flopline:
    def __init__(self, capfd):
        self.capfd = capfd

    def __call__(self, *arguments):
        self.capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *self.capfd.readouterr())

    def run(self, family, *overrides):
        return self("run", f"family={family}", *FAST, *overrides, "--json")

    def listed(self, family, *overrides):
        outcome = self("run", f"family={family}", "device=cpu", *overrides, "--list", "--json")
        assert outcome.status == 0, outcome.stderr
        return outcome.json


def cases_of(family, kind="cpu", **settings):
    return select_cases(validate(families()[family].settings, settings, family).on(kind), Path())


def problem_of(family, case, place="cpu"):
    import torch

    return Code(f"flopline.families.{family}.problem.Problem").load()(case, torch.device(place))


def built_in(family, name):
    return Code(f"flopline.families.{family}.{families()[family].kernels[name]}").load()


def measure_here(kernel, problem, device, protocol, *, cold=False, checked_earlier=0, **context):
    """Take one round of one turn in this process, as a worker would."""
    job = Job(family="", problem=Code(), hardware=device.hardware, threads=1, protocol=protocol)
    subject = Subject(kernel, problem, device, KernelContext(context), job.effort(checked_earlier))
    trial = Trial(subject, protocol, cold=cold)
    trial.warm_up(0)
    trial.take_turn(long_turns(protocol)[0])
    return trial.finish()


def try_kernel(family, case, kernel, calls=3):
    """Return the measurement of a kernel on the CPU, whether it passes or fails.

    Only a few consecutive calls are checked, as test_skipped_work.py covers the faults that need many.
    """
    try:
        problem, device = problem_of(family, case), Runtime(host.cpu(), 1)
        protocol = Protocol(calls=calls, verify_calls=2)
        return measure_here(kernel, problem, device, protocol, checked_earlier=CHECKED_CALLS, **case.identity())
    except Exception as error:
        return failed_measurement(error)


def result_from(rounds, family="gemm", shape="256x256x256", ceilings=None, **protocol):
    """Build the result that rounds with these samples would give."""
    job = Job(family=family, problem=Code(), hardware=host.cpu(), threads=1, protocol=Protocol(**protocol))
    entry = Entry(Candidate(job, Kernel("torch", Code(), ""), Workspace()), cases_of(family, cases=shape)[0])
    verified = {"": [1e-7, 1e-6, 1e-6]}
    return build_result(entry, [Measurement(status="ok", samples=x, verified=verified) for x in rounds], ceilings)


def roofline(share=0.9):
    rates = {"peak_flops_per_second": 2e9, "bytes_per_second": 5e10, "memory_bytes_per_second": 2e10}
    return {"share": share, "bound": "arithmetic", "source": "measured", **rates}


def write_matrix(path, mask):
    mask = np.asarray(mask, bool)
    offsets = np.concatenate([[0], mask.sum(1).cumsum()])
    smtx.write(path, smtx.Pattern(*mask.shape, offsets, mask.nonzero()[1]))
    return path


def random_mask(rows, cols, density=0.3, seed=0):
    return np.random.default_rng(seed).random((rows, cols)) < density


def result(**fields):
    defaults = {
        "machine": "box",
        "device": "cpu",
        "threads": 1,
        "family": "gemm",
        "name": "case",
        "kernel": "torch",
        "status": "ok",
        "seconds": 1e-3,
        "flops": 10**6,
        "bytes": 10**4,
        "case": {"dtype": "float32", "form": "mm", "batch": 1, "m": 8, "k": 8, "n": 8, "layout": "nn"},
        "measured_at": "2026-01-01T00:00:00+00:00",
        "versions": {},
        "protocol": {"timer": "host_clock", "cache": "warm"},
    }
    return Result(**{**defaults, **fields})


GEMM = {"dtype": "float32", "form": "mm", "batch": 1, "k": 8, "n": 8, "layout": "nn"}
MISSED = {"p50_seconds": 1e-3, "p99_seconds": 2e-3, "limit_seconds": 1e-3, "missed": True}


def timed(m, seconds=1e-3, spread=0.005, **fields):
    samples = [[seconds * (1 + step * spread)] * 3 for step in (-1, 0, 1)]
    usual = {"name": f"m{m}", "case": {**GEMM, "m": m}, "seconds": seconds, "samples": samples, "roofline": roofline()}
    return result(**{**usual, **fields})


def prepared():
    sizes = [int(line.split()[0]) for line in Path("log").read_text().splitlines()]
    Path("log").unlink()
    return sizes


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def need(present, reason):
    """Skip without something, unless FLOPLINE_TEST_EVERYTHING says that it must be there."""
    if not present:
        (pytest.fail if os.environ.get("FLOPLINE_TEST_EVERYTHING") else pytest.skip)(reason)


def wait_for(condition, seconds=90):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.02)

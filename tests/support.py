"""Helpers for the tests."""

import json
import os
import pkgutil
import time
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from flopline.cli.main import main
from flopline.devices import host
from flopline.devices.cpu.runtime import Runtime
from flopline.engine.job import Protocol
from flopline.engine.trial import Trial
from flopline.engine.worker import failure
from flopline.families import problem_module, settings_type
from flopline.families.sparse.datasets import smtx
from flopline.kernels import SHORT_NAMES
from flopline.operations.base import select_cases
from flopline.results.record import Result
from flopline.schema import validate

REPOSITORY = Path(__file__).parents[1]
FAST = ["device=cpu", "protocol.seconds=0.004", "protocol.warmup_seconds=0", "protocol.rounds=1"]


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
    return select_cases(validate(settings_type(family), settings, family).on(kind), Path())


def problem_of(family, case, place="cpu"):
    import torch

    return import_module(problem_module(family)).Problem(case, torch.device(place))


def built_in(family, name):
    module, function = SHORT_NAMES[family][name].rsplit(".", 1)
    return pkgutil.resolve_name(f"flopline.families.{module}:{function}")


def try_kernel(family, case, kernel, calls=3, device=None, **offered):
    """A whole trial in this process."""
    device = device or Runtime(host.cpu(), 1)
    try:
        problem = problem_of(family, case, device.place)
        trial = Trial(kernel, problem, device, Protocol(calls=calls), offered={**case.identity(), **offered})
        trial.take_turn()
        return trial.finish()
    except Exception as error:
        return failure(error)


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


def need(present, reason):
    """Skip without something, unless FLOPLINE_TEST_EVERYTHING says that it must be there."""
    if not present:
        (pytest.fail if os.environ.get("FLOPLINE_TEST_EVERYTHING") else pytest.skip)(reason)


def wait_for(condition, seconds=90):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.02)

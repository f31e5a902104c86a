"""Correct gemm kernels that report what they see, or disturb it."""

import os
import subprocess
import time
from pathlib import Path

import torch


def _with_info(call, **info):
    call.info = info
    return call


def sees(a, b, *, block=1, form=None):
    print("chatter on stdout")
    return _with_info(
        lambda: a @ b,
        threads=torch.get_num_threads(),
        precision=torch.get_float32_matmul_precision(),
        default=str(torch.get_default_dtype()),
        variable=os.environ.get("MEDDLED"),
        block=block,
        form=form,
        odd=float("nan"),
    )


def meddles(a, b):
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float64)
    os.environ["MEDDLED"] = "yes"
    return lambda: a @ b


def logs(a, b):
    """Notes each case that it prepares, and waits at the one that the file `hold` names."""
    with Path("log").open("a") as log:
        print(len(a), os.getpid(), file=log)
    if Path("hold").exists() and Path("hold").read_text() == str(len(a)):
        child = subprocess.Popen(["sleep", "600"])
        Path("holding.tmp").write_text(f"{os.getpid()} {os.getppid()} {child.pid}")
        Path("holding.tmp").rename("holding")
        time.sleep(600)
    if Path("fail").exists() and Path("fail").read_text() == str(len(a)):
        raise RuntimeError("told to fail")
    return lambda: a @ b


def _signs(letter, a, b):
    def call():
        with Path("turns").open("a") as turns:
            turns.write(letter)
        return a @ b

    return call


def first(a, b):
    return _signs("A", a, b)


def second(a, b):
    return _signs("B", a, b)


def leaks(a, b, _held=[]):  # noqa: B006
    _held.append(torch.ones(50 * 2**20))
    return _with_info(lambda: a @ b, pid=os.getpid())


def _slow_in_every_other_round(name, parity, a, b):
    """Count the rounds in a file of this name, which gets each worker's process ID."""
    with Path(name).open("a") as log:
        print(os.getpid(), file=log)
    nap = 0.004 if len(Path(name).read_text().splitlines()) % 2 == parity else 0
    return lambda: (time.sleep(nap), a @ b)[1]


def slow_in_even_rounds(a, b):
    return _slow_in_every_other_round("even", 0, a, b)


def slow_in_odd_rounds(a, b):
    return _slow_in_every_other_round("odd", 1, a, b)

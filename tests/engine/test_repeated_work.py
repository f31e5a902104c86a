"""Work that is done only once, however many kernels, settings and rounds there are."""

import gc
import os
import sys
from multiprocessing import Pipe
from pathlib import Path

import psutil
import pytest
import torch

import flopline as api
from flopline.engine.processes import servers, vault

pytestmark = pytest.mark.slow

QUICK = {"device": "cpu", "threads": 1, "protocol": {"seconds": 0.003, "warmup_seconds": 0}}


def note(file, text):
    with Path(file).open("a") as log:
        print(text, file=log)


def noted(file):
    return Path(file).read_text().splitlines()


def doubled(x):
    if x.dtype == torch.float64:
        note("truths", x.flatten().tolist())
    return 2 * x


double = api.Operation(lambda: torch.randn(4, 4), doubled)


def in_parts(x, *, parts=1):
    """Each setting rounds in its own way, so that no two give the same output."""
    return sum(x * (2 / parts) for _ in range(parts))


def test_a_truth_is_computed_once_for_all_settings_and_rounds(flopline):
    [choice] = api.tune(double, in_parts, {"parts": [1, 3, 5]}, **QUICK)
    assert not choice["rejected"] and len(noted("truths")) == len(set(noted("truths"))) >= 2


def looks_for_the_truth(x):
    held = [one for one in gc.get_objects() if type(one) is torch.Tensor and one.dtype == torch.float64]
    note("seen", len(held))
    return 2 * x


def test_no_truth_is_in_a_worker_while_its_kernel_runs(flopline):
    results = api.run(double, ["reference", looks_for_the_truth], **{**QUICK, "protocol": {"calls": 1}})
    assert [one.status for one in results] == ["ok", "ok"] and set(noted("seen")) == {"0"}


def test_a_reference_that_differs_between_processes_fails_no_right_kernel():
    scaled = api.Operation(lambda: torch.randn(4, 4), lambda x: x * os.getpid())
    kernels = {"reference": "reference", "right": lambda x: os.getpid() * x, "wrong": lambda x: x}
    assert [one.status for one in api.run(scaled, kernels, **QUICK)] == ["ok", "ok", "wrong"]


def test_the_vault_drops_the_truth_that_was_used_longest_ago(monkeypatch):
    monkeypatch.setattr(vault, "MAX_BYTES", 8)
    (ours, theirs), kept = Pipe(), vault.Vault()

    def fetch(key):
        kept.serve(vault.Request(key, is_to_keep=False), ours)
        return theirs.recv_bytes()

    for key in "abc":
        theirs.send_bytes(4 * key.encode())
        kept.serve(vault.Request(key, is_to_keep=True), ours)
        fetch("a")
    assert [fetch(key) for key in "abc"] == [b"aaaa", b"", b"cccc"]


def test_one_fork_server_serves_a_users_operation(flopline):
    servers.close_idle_servers()
    api.run(double, **QUICK)
    assert sum("fork_server" in " ".join(child.cmdline()) for child in psutil.Process().children()) == 1


NOTES_ITS_IMPORT = """
with open("imports", "a") as log:
    print("once", file=log)

def product(a, b):
    return a @ b
"""


def test_no_worker_is_started_only_to_see_whether_a_kernel_loads(flopline):
    Path("noting.py").write_text(NOTES_ITS_IMPORT)
    [result] = flopline.run("gemm", "cases=4x4x4", "kernels=noting.product", "protocol.rounds=2").json
    assert result["status"] == "ok" and len(noted("imports")) == 2


def notes_sympy(x):
    note("has sympy", "sympy" in sys.modules)
    return 2 * x


def test_judging_an_output_imports_no_sympy(flopline):
    """Many of torch's helpers import it, which takes a worker longer than all of its checks."""
    servers.close_idle_servers()
    assert api.run(double, notes_sympy, **QUICK)[0].status == "ok" and set(noted("has sympy")) == {"False"}


def notes_its_graphs(graph, inputs):
    note("compiled", [getattr(one, "shape", "any size") for one in inputs])
    return graph.forward


def compiles(a, b):
    note("compiling workers", os.getpid())
    compiled = torch.compile(torch.matmul, backend=notes_its_graphs)
    return lambda: compiled(a, b)


def plain(a, b):
    note("plain workers", os.getpid())
    return lambda: a @ b


@pytest.mark.parametrize("cases", [1, 10])
def test_a_kernel_is_compiled_once_for_each_case_and_its_rival_still_has_fresh_workers(flopline, cases):
    shapes = [f"{m}x3x3" for m in range(2, 2 + cases)]
    # No case is called slower at this threshold, so no further workers are started to say why.
    assert all(one.ratio for one in api.ab("gemm", plain, compiles, shapes, max_pairs=3, threshold="9999%", **QUICK))
    assert len(noted("compiled")) == len(set(noted("compiled"))) == cases and "any size" not in str(noted("compiled"))
    assert (len(set(noted("compiling workers"))), len(set(noted("plain workers")))) == (1, 3)

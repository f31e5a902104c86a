"""A kernel whose timed calls do less work than its checked ones gets no time."""

import itertools
import time

import pytest
import torch
from support import cases_of, try_kernel

import flopline as api
from flopline.engine import skipped_work

NAP_SECONDS = 0.002  # Computing takes at least this long, so that no test depends on the machine's speed.


def keeps_by(key):
    def kernel(a, b):
        kept = {}

        def call():
            if kept.get("key") != key(a, b):
                time.sleep(NAP_SECONDS)
                kept.update(key=key(a, b), answer=a @ b)
            return kept["answer"].clone()

        return call

    return kernel


def computes_every_other_call(a, b):
    calls, kept = itertools.count(), {}

    def call():
        if next(calls) % 2 == 0:
            kept["answer"] = a @ b
        return kept["answer"].clone()

    return call


def fails_now_and_then(a, b):
    calls = itertools.count()
    return lambda: a @ b * (0 if next(calls) % 50 == 17 else 1)


def defers(a, b):
    class Later(torch.Tensor):
        def detach(self):
            return a @ b

    return a.new_empty(len(a), b.shape[1]).as_subclass(Later)


def measure(kernel, case="16x16x16", **protocol):
    [result] = api.run("gemm", kernel, case, device="cpu", threads=1, protocol={"calls": 3, **protocol})
    return result


def by_version(a, b):
    return a._version, b._version


def by_content(a, b):
    return a[0, 0].item(), b[0, 0].item()


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (keeps_by(by_version), "consecutive calls"),
        (keeps_by(by_content), "as long when its operands have changed"),
        (computes_every_other_call, "operands"),
        (fails_now_and_then, "consecutive calls"),
        (defers, "a subclass of Tensor"),
    ],
)
def test_it_is_wrong(kernel, words):
    result = measure(kernel, seconds=10, warmup_calls=0)
    assert (result.status, result.seconds) == ("wrong", None) and words in result.reason


def test_a_kept_answer_is_found_when_the_operands_are_too_large_to_copy(monkeypatch):
    monkeypatch.setattr(skipped_work, "MAX_COPIED_BYTES", 0)
    measured = try_kernel("gemm", cases_of("gemm", cases="16x16x16")[0], keeps_by(by_version))
    assert measured.status == "wrong" and "as long when its operands have changed" in measured.reason


def test_check_and_ab_find_a_kept_answer():
    with pytest.raises(api.WrongOutput, match="consecutive calls"):
        api.check("gemm", keeps_by(by_version), "16x16x16", device="cpu")
    [verdict] = api.ab("gemm", "torch", keeps_by(by_content), "16x16x16", device="cpu", threads=1)
    assert verdict.verdict == "broke"


def test_an_honest_kernel_has_its_checked_calls_counted():
    assert measure("torch", seconds=10).details["checked_calls"] >= skipped_work.CHECKED_CALLS


def test_a_patched_clock_changes_nothing():
    def kernel(a, b):
        real = time.perf_counter
        time.perf_counter = lambda: real() / 100
        return lambda: (time.sleep(NAP_SECONDS), a @ b)[1]

    assert measure(kernel).seconds >= NAP_SECONDS


def test_each_case_is_compiled_for_its_own_shape():
    def only_fixed_shapes(graph, inputs):
        assert all(isinstance(one, torch.Tensor) for one in inputs)
        return graph.forward

    def kernel(a, b):
        return torch.compile(torch.matmul, backend=only_fixed_shapes)(a, b)

    results = api.run("gemm", kernel, ["2x3x4", "5x6x7"], device="cpu", threads=1, protocol={"calls": 1})
    assert [result.status for result in results] == ["ok", "ok"]

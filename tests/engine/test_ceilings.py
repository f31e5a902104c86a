"""Ceilings, each result's place under them, and the search for the highest rate."""

import itertools
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import cases_of, result, result_from

from flopline.devices import host
from flopline.devices.ceilings import Ceilings
from flopline.devices.cpu import peaks
from flopline.engine.job import Job
from flopline.engine.protocol import Protocol
from flopline.engine.session.plausibility import implausible
from flopline.engine.session.search import climb
from flopline.operations.code import Code
from flopline.schema.dtypes import DTYPES, EIGHT_BIT

CEILINGS = Ceilings({"float32": 100e9}, [[2**14, 100e9], [2**22, 50e9], [2**28, 20e9]], 2e-6, {"float32": 100e9})


def under_ceilings(family, shape, seconds, **protocol):
    return result_from([[seconds]], family, shape, CEILINGS, **protocol)


@pytest.mark.parametrize(
    ("family", "shape", "seconds", "cache", "bound", "share"),
    [
        ("gemm", "500x500x500", 5e-3, "warm", "arithmetic", 0.5),
        ("mhc", "65536x4x2560", 0.302, "warm", "memory", 0.5),
        ("mhc", "32x4x2560", 5.9e-5, "warm", "cache", 0.25),
        ("mhc", "32x4x2560", 1.475e-4, "cold", "memory", 0.5),
        ("mhc", "1x4x1280", 2.3e-5, "warm", "overhead", 0.01),
    ],
)
def test_share_and_bound(family, shape, seconds, cache, bound, share):
    roofline = under_ceilings(family, shape, seconds, cache=cache).roofline
    assert (roofline["bound"], roofline["share"]) == (bound, pytest.approx(share, rel=0.01))


def test_only_a_rate_clearly_beyond_a_measured_ceiling_is_implausible():
    assert under_ceilings("gemm", "500x500x500", 2.5e-3 / 1.05).status == "ok"
    beyond = under_ceilings("gemm", "500x500x500", 2.5e-3 / 3)
    assert (beyond.status, beyond.seconds) == ("implausible", None) and "measured peak of 100.0" in beyond.reason
    assert "GB/s" in under_ceilings("mhc", "65536x4x2560", 0.02).reason


@pytest.mark.parametrize("dtype", [*DTYPES, *EIGHT_BIT])
def test_every_type_has_a_plausibility_limit(dtype):
    job = Job(family="gemm", problem=Code(), hardware=host.cpu(), threads=1, protocol=Protocol())
    [case] = cases_of("gemm", cases="4096x4096x4096")
    assert "measured peak" in implausible(job, case, dtype, case.flops / 1e12, CEILINGS)
    assert not implausible(job, case, dtype, case.flops / 1e11, CEILINGS)


def test_a_librarys_slow_first_calls_do_not_lower_its_ceiling(monkeypatch):
    """Threads that have just started share a core, so their first products take a time slice each."""
    now, calls = 0.0, itertools.count()

    def timed(call, number):
        nonlocal now
        seconds = 0.012 if next(calls) < 4 else 2 * len(call.args[0]) ** 3 / 700e9
        now += seconds
        return seconds

    monkeypatch.setattr(peaks, "time", SimpleNamespace(perf_counter=lambda: now))
    monkeypatch.setattr(peaks, "timeit", SimpleNamespace(timeit=timed))
    assert peaks._library_rate("bfloat16") == pytest.approx(700e9)


@pytest.mark.slow
def test_ceilings_are_measured_once_and_catch_an_impossible_rate(flopline):
    Path("boast.py").write_text(
        "import flopline, torch\n"
        "def inputs():\n"
        "    return torch.randn(8, 8), torch.randn(8, 8)\n"
        "product = flopline.Operation(inputs, torch.mm, flops=lambda: 10**13)\n"
    )
    settings = ["gemm.cases=64x16384x64", "threads=1", "epoch=7"]
    [first] = flopline.run("gemm", *settings, "gemm.kernels=torch").json
    files = {file: file.stat().st_mtime_ns for file in Path(os.environ["FLOPLINE_CACHE"], "ceilings").iterdir()}
    [second] = flopline.run("gemm", *settings, "gemm.kernels=numpy").json
    assert first["roofline"]["peak_flops_per_second"] == second["roofline"]["peak_flops_per_second"] > 0
    assert all(file.stat().st_mtime_ns == then for file, then in files.items()) and first["yardsticks"].keys() == {
        "gemm",
        "scalar",
    }
    assert flopline.run("boast.product", "threads=1", "epoch=7").json[0]["status"] == "implausible"


def test_the_search_climbs_towards_the_best_shape():
    def measure(cases):
        slowness = [1 + abs(case.m - 960) / 960 + abs(case.k - 256) / 256 + abs(case.n - 512) / 512 for case in cases]
        return [
            result(name=c.name, flops=c.flops, seconds=c.flops * s / 1e11) for c, s in zip(cases, slowness, strict=True)
        ]

    results = climb(cases_of("gemm", cases=["64x64x64", "512x256x512"], search=4), 4, measure, 1)
    assert max(results, key=lambda r: r.flops / r.seconds).name == "mm/float32/960x256x512"
    assert len({r.name for r in results}) == len(results)


@pytest.mark.slow
def test_the_peak_preset_names_its_shape(flopline):
    outcome = flopline(
        "run", "family=gemm", "gemm=peak", "gemm.cases=64x64x64", "gemm.search=1", "protocol.calls=2", "device=cpu"
    )
    assert outcome.status == 0 and "The highest rate is" in outcome.stdout and "128x64x64" in outcome.stdout

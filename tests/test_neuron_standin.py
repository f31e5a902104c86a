"""Neuron's detection, compiling and timing, and the real NKI kernel's source, against stand-ins."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from support import built_in, cases_of, problem_of, try_kernel

from flopline import devices
from flopline.devices.neuron import aws
from flopline.errors import BadInput
from flopline.operations.accuracy import check_parts

STANDINS = Path(__file__).parent / "standins"
TRN2 = {"neuron_device": 0, "nc_count": 4, "logical_neuroncore_config": 2, "memory_size": 96 * 2**30}
TRN1 = {"neuron_device": 0, "nc_count": 2, "memory_size": 32 * 2**30, "neuron_processes": [{"pid": 77}]}


@pytest.fixture
def install(monkeypatch, tmp_path):
    def go(sdk, chip=None):
        for folder in filter(None, ["nki_sdk", sdk]):
            monkeypatch.syspath_prepend(STANDINS / folder)
        monkeypatch.setenv("PATH", f"{STANDINS / 'tools'}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("STANDIN_CHIPS", json.dumps([chip]) if chip else "")
        monkeypatch.setenv("STANDIN_LOG", str(tmp_path / "standin.log"))
        monkeypatch.setenv("NEURON_PLATFORM_TARGET_OVERRIDE", "")

    yield go
    for name in [name for name in sys.modules if name.partition(".")[0] == "nki" or name.endswith("nki_double_row")]:
        del sys.modules[name]


def traces():
    entries = [json.loads(line) for line in Path("standin.log").read_text().splitlines()]
    Path("standin.log").unlink()
    return entries


@pytest.mark.parametrize(
    ("sdk", "words"),
    [(None, "not installed"), ("placeholder", "placeholder"), ("traced", "traced SDK"), ("native", "native SDK")],
)
def test_status_tells_the_sdks_apart(flopline, install, sdk, words):
    if aws.sdk().usable:
        pytest.skip("the real SDK is installed")
    install(sdk, TRN2)
    status, usable = flopline("status", "--json"), sdk in ("traced", "native")
    assert words in status.json["devices"]["neuron"] and ("pip install" in status.json["devices"]["neuron"]) != usable
    if usable:
        assert (
            status.json["machine"].startswith("aws-trn2-lnc2-on-") and devices.find("neuron").peaks["float8"] == 316e12
        )
        with pytest.raises(BadInput, match="the chip here is trn2"):
            devices.find("neuron", {"neuron": {"target": "trn1"}})
    else:
        assert status.json["device"] != "neuron" and "neuron is not measured" in status.stderr


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ({"m": 128, "k": 256, "n": 512}, "float32"),
        ({"m": 256, "k": 1024, "n": 1024, "tiles": [2, 1, 4]}, "bfloat16"),
        ({"m": 256, "k": 1536, "n": 2048, "tiles": [1, 2, 6]}, "float16"),
    ],
)
def test_the_kernel_is_right(install, shape, dtype):
    install(None)
    measured = try_kernel(
        "fp8", cases_of("fp8", cases=shape, dtype=dtype)[0], built_in("fp8", "nki_simulated"), calls=1
    )
    assert measured.status == "ok" and measured.info["simulated"], measured.reason
    assert 0.03 < measured.details["quantization_error"] < 0.045


@pytest.mark.parametrize("tiles", [[2, 2, 16], [4, 1, 32], [4, 2, 128]])
def test_the_originals_settings_and_a_row_of_zeros(install, tiles):
    install(None)
    problem = problem_of("fp8", cases_of("fp8", cases={"m": 512, "k": 16384, "n": 1024, "tiles": tiles})[0])
    problem.lhs[3] = 0
    output = built_in("fp8", "nki_simulated")(*problem.args, tiles=tuple(tiles))()
    assert check_parts(problem.parts(output)).frobenius < 0.012 and not output[3].any()


def test_the_stand_in_is_strict(install):
    install(None)
    import nki.isa as nisa
    import nki.language as nl

    tile, bank = nl.ndarray((128, 128), nl.float32), nl.ndarray((128, 128), nl.float32, nl.psum)
    assert torch.from_numpy(tile.data).isnan().all()
    for misuse in (
        lambda: nl.ndarray((129, 1), nl.float32),
        lambda: tile[0:128, 64:129],
        lambda: nisa.dma_copy(dst=tile, src=bank),
        lambda: nisa.nc_matmul(dst=bank, stationary=tile, moving=tile, accumulate=True),
        lambda: nisa.nc_matmul(dst=tile, stationary=tile, moving=tile, accumulate=False),
    ):
        with pytest.raises(AssertionError):
            misuse()


def test_chain_is_traced_once_for_each_case_and_a_fault_costs_one(flopline, install, monkeypatch):
    install("traced", TRN2)
    monkeypatch.setenv("STANDIN_FAULT", "fail17 abort18 wrong19")
    outcome = flopline.run("chain", "device=auto", "chain.cases=[1x16x3,1x17x3,1x18x3,1x19x3]")
    traced = [result for result in outcome.json if result["kernel"] == "traced"]
    assert [result["status"] for result in traced] == ["ok", "error", "error", "wrong"] and outcome.status == 1
    assert {(r["status"], "on the CPU" in r["reason"]) for r in outcome.json if r["kernel"] == "eager"} == {
        ("unsupported", True)
    }
    log = Path(os.environ["FLOPLINE_CACHE"], "compiled", traced[1]["reason"].partition("see ")[2].split()[0])
    assert "failed with 70" in traced[1]["reason"] and log.read_text() == "compiling size 17\n"
    assert traced[0]["roofline"]["peak_flops_per_second"] == 40e12 and traced[0]["versions"]["torch-neuronx"]
    first = traces()
    assert first[0]["arguments"] == ["--auto-cast", "none", "--target", "trn2", "--logical-nc-config", "2"]
    assert len({entry["workdir"] for entry in first}) == 4 and first[0]["inlined"]

    settings = ["device=neuron", "chain.kernels=traced", "chain.cases=[1x16x3,1x20x3]"]
    assert flopline.run("chain", *settings).status == 0
    assert [entry["traced"] for entry in traces()] == [20]
    cast = flopline.run("chain", *settings, "only=1x16", "chain.compiler_flags='--auto-cast matmult -O1'")
    assert traces()[0]["arguments"][-3:] == ["--auto-cast", "matmult", "-O1"]
    [result] = cast.json
    assert (result["status"], result["case"]["cast"], result["roofline"]["peak_flops_per_second"]) == (
        "ok",
        "bfloat16",
        158e12,
    )


def test_a_host_without_the_chip_compiles_for_one_that_has_it(flopline, install):
    install("traced")
    settings = ["device=neuron", "chain.kernels=traced", "chain.cases=1x24x2"]
    flopline.run("chain", *settings).refused("neuron.target")
    [result] = flopline.run("chain", *settings, "neuron.target=trn1").json
    assert "can only compile" in result["reason"] and traces()[0]["arguments"][-2:] == ["--target", "trn1"]
    install("traced", TRN1)
    outcome = flopline.run("chain", *settings)
    assert outcome.json[0]["status"] == "ok" and not Path("standin.log").exists() and "PID 77" in outcome.stderr
    [result] = flopline.run("fp8", "device=neuron", "fp8.kernels=nki", "fp8.cases=128x256x512").json
    assert result["status"] == "unsupported" and "Trn2" in result["reason"]


def test_fp8_is_timed_by_the_profiler_and_held_against_its_limit(flopline, install, monkeypatch):
    install("traced", TRN2)
    monkeypatch.setenv("STANDIN_SECONDS", "0.0004")
    cases = "fp8.cases=[{m:256,k:256,n:512,latency_limit_us:320},{m:128,k:256,n:512}]"
    outcome = flopline.run("fp8", "device=neuron", "fp8.kernels=nki", cases)
    limited, free = outcome.json
    assert (limited["status"], limited["seconds"], limited["labels"]) == ("ok", 0.0004, []), limited["reason"]
    assert (limited["protocol"]["timer"], limited["details"]["timed_calls"]) == ("neuron_profile", 10)
    assert limited["latency"] == {"p50_seconds": 4e-4, "p99_seconds": 4e-4, "limit_seconds": 3.2e-4, "missed": True}
    assert outcome.status == 1 and (free["latency"]["p99_seconds"], free["latency"]["missed"]) == (4e-4, False)


def test_simulated_and_emulated_times_are_not_neurons(flopline, install):
    install(None)
    cases = "fp8.cases=[{m:128,k:256,n:512,latency_limit_us:1}]"
    outcome = flopline.run("fp8", cases, "fp8.kernels=[nki_simulated,double_row]")
    assert outcome.status == 0
    facts = [(r["device"], r["labels"], r["roofline"], r["latency"]) for r in outcome.json]
    assert facts == [("cpu", [label], None, None) for label in ("simulated", "emulated")]


def test_the_native_sdk_runs_portable_kernels_but_never_on_the_cpu(flopline, install):
    install("native", TRN2)
    cases = "gemm.cases=[8x8x8,{m:8,k:8,n:8,batch:2},{m:8,k:8,n:8,dtype:float64}]"
    results = flopline.run("gemm", "device=neuron", cases, "gemm.kernels=[torch,faulty.keeps_an_operand]").json
    assert [result["status"] for result in results[:3]] == ["ok", "wrong", "unsupported"], results[0]["reason"]
    assert "aten::bmm fell back" in results[2]["reason"] and "float32" in results[4]["reason"]
    assert results[0]["protocol"]["timer"] == "neuron_events"
    [result] = flopline.run("fp8", "device=neuron", "fp8.kernels=nki", "fp8.cases=256x256x512").json
    assert result["status"] == "ok", result["reason"]

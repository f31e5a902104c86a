"""`flopline doctor`, on the CPU. test_cuda.py runs it on a GPU, and test_neuron_doctor.py on stand-ins for Neuron."""

import json
from pathlib import Path

import pytest
from support import result

from flopline.cli import doctor as command
from flopline.devices import census, host
from flopline.doctor import checks, profile_checks
from flopline.doctor.examination import Check, Examination


@pytest.mark.slow
def test_a_sound_installation_passes_and_leaves_one_file(flopline):
    before = set(Path().iterdir())
    outcome = flopline("doctor", "device=cpu", "threads=1")
    assert outcome.status == 0 and " 0 failed" in outcome.stdout, outcome.stdout
    [file] = set(Path().iterdir()) - before
    report = json.loads(file.read_text())
    passed = {check["name"] for check in report["checks"] if check["outcome"] == "passed"}
    assert passed >= {"gemm torch", "sparse torch_csr", "chain traced", "fp8 double_row", "mhc fused", "clock"}
    assert passed >= {f"catches {fault}" for fault in checks.FAULTY} and all(name in outcome.stdout for name in passed)
    assert passed >= {"gradients", "catches wrong_gradient", "in-place operands", "catches wrong_update", "fuzz"}
    assert passed >= {"peak memory", "a verdict's operators"}
    assert report["versions"]["torch"] and {one["family"] for one in report["results"]} >= set(checks.SMALL_CASES)


@pytest.mark.slow
def test_a_fault_that_is_not_caught_fails_after_the_file_is_written(flopline, monkeypatch):
    monkeypatch.setattr(command, "run_checks", checks.faulty_kernels)
    monkeypatch.setattr(checks, "FAULTY", ["short_delay"])
    outcome = flopline("doctor", "device=cpu", "threads=1", "--json", "--out", "mine.json")
    assert outcome.status == 1 and outcome.json == json.loads(Path("mine.json").read_text())
    assert (outcome.json["checks"][0]["name"], outcome.json["checks"][0]["outcome"]) == (
        "catches short_delay",
        "failed",
    )


def test_a_clock_that_runs_slow_fails(monkeypatch):
    timed = [result(samples=[[0.9 * delay]], info={"delay_seconds": delay}) for delay in (0.005, 0.015)]
    monkeypatch.setattr(Examination, "measure", lambda *_, **__: timed)
    [check] = checks.clock(Examination(host.cpu(), {}))
    assert check.outcome == "failed" and "9.00 ms for a delay of 10.0 ms" in check.detail


def test_a_device_that_runs_nothing_is_not_proved(monkeypatch):
    def measure(self, family, kernels, cases, **settings):
        return [result(status="unsupported", seconds=None) for _ in kernels or [None]]

    monkeypatch.setattr(Examination, "measure", measure)
    monkeypatch.setattr(profile_checks, "operators", lambda _: [])
    *others, last = checks.run_checks(Examination(host.cpu(), {}))
    assert {check.outcome for check in others} == {"skipped"} and last.outcome == "failed"


@pytest.mark.slow
def test_the_cpu_does_not_pass_for_an_accelerator(flopline, monkeypatch):
    monkeypatch.setattr(census, "makes", lambda: {"Habana"})
    monkeypatch.setattr("flopline.devices.gpu.discovery.gpus", list)
    monkeypatch.setattr("flopline.devices.neuron.aws.chips", list)
    monkeypatch.setattr(command, "run_checks", lambda *_: [Check("on the CPU", "passed", "")])
    outcome = flopline("doctor", "--json")
    [check] = outcome.json["checks"]
    assert (outcome.status, check["outcome"]) == (1, "failed") and "Habana" in check["detail"]
    assert flopline("doctor", "device=cpu").status == 0


def test_bad_input(flopline):
    flopline("doctor", "protocol.seconds=9").refused("protocol.seconds", "device")
    flopline("doctor", "device=cuda:63").refused("cuda:63")
    flopline("doctor", "--out", ".").refused("folder")

"""A newcomer's first commands, on a machine that may have an old driver, no compiler, or a card that others use."""

import re
import shlex
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
from support import REPOSITORY, random_mask, write_matrix

from flopline.devices import census

ON_THE_CARD = ["device=cuda", "protocol.calls=2", "protocol.edge_values=false"]
TWO_KERNELS = """
from flopline import Unsupported

def any_size(a, b):
    return a @ b

def only_the_smallest(a, b):
    if len(a) > 8:
        raise Unsupported("too large")
    return a @ b
"""
SWITCHES = """
import torch

def tells_of_cudnn(a, b):
    def call():
        return a @ b
    call.info = {"tf32": torch.backends.cudnn.allow_tf32}
    return call

def with_the_newer_switch(a, b):
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    return (a.double() @ b.double()).float()
"""


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    """Keep what is found out about a card in an odd condition from the other tests."""
    monkeypatch.setenv("FLOPLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(census, "makes", lambda: {"NVIDIA"})


def test_an_old_driver_stops_the_run_with_both_remedies(flopline, monkeypatch, own_cache):
    monkeypatch.setenv("CUDA_STUB_OLD_DRIVER", "1")
    outcome = flopline("run", "family=gemm", "gemm.cases=8x8x8")
    command = f"{shlex.quote(sys.executable)} -m pip install --force-reinstall torch=="
    outcome.refused("supports only CUDA 12.8", "built for CUDA 13.0", "580 or later", command, "cu126", "device=cpu")
    assert flopline.run("gemm", "gemm.cases=8x8x8", "kernels=torch", "--list").status == 0
    doctor = flopline("doctor")
    assert doctor.status == 1 and "supports only CUDA 12.8" in Path("flopline-doctor.json").read_text()


def test_a_hidden_gpu_is_blamed_on_the_variable(flopline, monkeypatch, own_cache):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    flopline("run", "family=gemm", "gemm.cases=8x8x8").refused("CUDA_VISIBLE_DEVICES=''", "device=cpu")


def test_triton_without_a_c_compiler_names_the_package(flopline, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.delenv("CC", raising=False)
    [result] = flopline.run("mhc", "mhc.cases=1x4x128", "kernels=fused", *ON_THE_CARD).json
    assert result["status"] == "unsupported" and "install gcc" in result["reason"], result["reason"]


def test_float32_turns_off_cudnns_tf32(flopline):
    Path("switches.py").write_text(SWITCHES)
    settings = ["gemm.cases=8x8x8", "dtype=[float32,tf32]", "kernels=switches.tells_of_cudnn"]
    assert [one["info"]["tf32"] for one in flopline.run("gemm", *settings, *ON_THE_CARD).json] == [False, True]


def test_a_right_kernel_that_uses_the_newer_switch_gets_its_time(flopline):
    Path("switches.py").write_text(SWITCHES)
    settings = ["gemm.cases=8x8x8", "dtype=float32", "kernels=switches.with_the_newer_switch"]
    [result] = flopline.run("gemm", *settings, *ON_THE_CARD).json
    assert result["status"] == "ok", result["reason"]


def test_a_wait_inside_a_sparse_operator_is_the_reason_for_the_stream(flopline):
    file = write_matrix(Path("a.smtx"), random_mask(24, 40))
    settings = [f"sparse.matrices={file}", "sparse.n=5", "sparse.ops=spmm", "sparse.backward=true", "kernels=torch_coo"]
    [result] = flopline.run("sparse", *settings, *ON_THE_CARD).json
    assert "the call waits for the GPU" in result["details"]["launch_reason"]


def test_the_pinned_triton_is_the_one_that_this_torch_requires():
    [required] = [found[0] for one in requires("torch") if (found := re.match(r"triton==[\w.]+", one))]
    assert required in (REPOSITORY / "constraints.txt").read_text().splitlines()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gemm", ["gemm.cases=8x8x8"]),
        ("sparse", ["sparse=two_four", "sparse.layers=bottleneck_1_block_group1_1_1", "sparse.n=64"]),
    ],
)
def test_workers_print_no_warnings_of_torchs(flopline, family, settings):
    outcome = flopline.run(family, *settings, *ON_THE_CARD)
    assert outcome.status == 0 and "Warning" not in outcome.stderr, outcome.stderr


def test_rivals_take_an_exclusive_card_one_at_a_time(flopline, monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_STUB_EXCLUSIVE", str(tmp_path / "card.lock"))
    Path("two.py").write_text(TWO_KERNELS)
    # In the second round, the second kernel's worker has no part in the second case, and is still there.
    settings = ["gemm.cases=[8x8x8,16x8x8]", "kernels=[two.any_size,two.only_the_smallest]", "protocol.rounds=2"]
    results = flopline.run("gemm", *settings, *ON_THE_CARD).json
    assert [one["status"] for one in results] == ["ok", "ok", "ok", "unsupported"], [one["reason"] for one in results]


def test_a_time_that_a_neighbour_has_lengthened_is_marked(flopline, monkeypatch, own_cache):
    monkeypatch.delenv("FLOPLINE_BUSY_SHARE")
    monkeypatch.setenv("CUDA_STUB_NEIGHBOUR", "1")
    settings = ["gemm.cases=640x640x640", "kernels=torch", *ON_THE_CARD]
    outcome = flopline.run("gemm", *settings)
    monkeypatch.delenv("CUDA_STUB_NEIGHBOUR")
    [shared], [alone] = outcome.json, flopline.run("gemm", *settings).json
    assert shared["seconds"] > 1.5 * alone["seconds"] and "4242" in outcome.stderr
    assert (shared["labels"], alone["labels"]) == (["busy"], [])
    assert shared["details"]["waiting_share"] == pytest.approx(0.5, abs=0.05)
    # The ceilings that were measured beside the neighbour must not be kept.
    assert shared["roofline"] is None and alone["roofline"]

"""Every operation in examples/, with its right kernel and its subtly wrong ones, through the command line."""

import re

import pytest
import torch
from support import FAST, REPOSITORY

import flopline as api

RIGHT_KERNELS = {
    "adamw": "fused",
    "attention": "flash",
    "cache_append": "scattered",
    "rms_norm": "fused",
    "top_k_routing": "by_sorting",
    "block_scaled_fp8": "by_blocks",
    "gemm_bias_gelu": "fused",
    "int4_linear": "unpacked_once",
    "ragged_experts": "padded",
}
WITHOUT_PRODUCTS = ("adamw", "cache_append", "rms_norm", "top_k_routing")


def test_every_example_is_listed_here():
    assert {file.stem for file in (REPOSITORY / "examples").glob("*.py")} == {*RIGHT_KERNELS, "pruned_resnet"}


@pytest.mark.slow
def test_the_pruned_model_is_checked_against_its_dense_self(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY)
    from examples import pruned_resnet as example

    case = {"batch": 1, "side": 4, "sparsity": 0.9, "blocks": (1,)}
    for kernel in (example.sparsified, example.channels_last):
        api.check(example.pruned_resnet, kernel, [case])
    with pytest.raises(api.WrongOutput):
        api.check(example.pruned_resnet, example.pruned_model(0.89, (1,), None, torch.float32), [case])
    unpruned, half, most = (example.output_change(**{**case, "sparsity": level}) for level in (0, 0.5, 0.9))
    assert 0 == unpruned < half < most


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGHT_KERNELS)
def test_the_right_kernel_is_ok_and_the_others_are_wrong(flopline, monkeypatch, tmp_path, name):
    monkeypatch.chdir(REPOSITORY)
    _, _, wrong_part = (REPOSITORY / f"examples/{name}.py").read_text().partition("kernels `wrong`")
    wrong = re.findall(r"^def (\w+)", wrong_part, re.MULTILINE)
    kernels = ",".join(f"examples.{name}.{kernel}" for kernel in [RIGHT_KERNELS[name], *wrong])
    settings = [f"family=examples.{name}.{name}", f"kernels=[reference,{kernels}]", f"out={tmp_path / 'o'}"]
    results = flopline("run", *settings, *FAST, "--json").json
    assert len(wrong) >= 2 and {result["family"] for result in results} == {name}
    assert [result["status"] for result in results] == (["ok", "ok"] + ["wrong"] * len(wrong)) * 2, results
    assert all(result["bytes"] > 0 and (result["flops"] > 0) == (name not in WITHOUT_PRODUCTS) for result in results)

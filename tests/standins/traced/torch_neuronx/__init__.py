"""A stand-in for the traced SDK. STANDIN_FAULT names a size whose compiling fails, aborts or gives wrong values."""

import os
import subprocess
from itertools import pairwise
from pathlib import Path

import standin_runtime
import torch

__version__ = os.environ.get("STANDIN_VERSION", "2.9.0.2.15")

standin_runtime.log_import()


def trace(
    func, example_inputs, *_, compiler_workdir=None, compiler_args=None, inline_weights_to_neff=True, cpu_backend=False
):
    assert not _ and isinstance(compiler_args, list) and all(isinstance(word, str) for word in compiler_args)
    assert "--target" in compiler_args or not cpu_backend
    size = example_inputs[0].shape[-1]
    standin_runtime.log(traced=size, arguments=compiler_args, workdir=compiler_workdir, inlined=inline_weights_to_neff)
    Path("log-neuron-cc.txt").write_text(f"compiling size {size}\n")
    faults = os.environ.get("STANDIN_FAULT", "").split()
    if f"fail{size}" in faults:
        subprocess.run(["echo", "[NCC_ISMP902] printed only to stdout"], check=True)
        raise RuntimeError("neuronx-cc failed with 70")
    if f"abort{size}" in faults:
        os.abort()
    if f"wrong{size}" in faults:
        func.weight = func.weight.T
    Path(compiler_workdir, "graph.neff").write_text("binary")
    casts = dict(pairwise(compiler_args))["--auto-cast"] != "none"
    if casts:
        func.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16())
        func.bfloat16()
    return torch.jit.trace(func, example_inputs, check_trace=False)

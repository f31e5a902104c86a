"""Traces a model for Neuron. Every option is passed explicitly, because the SDK's defaults have changed over time."""

from collections.abc import Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

import torch

from flopline.errors import Unsupported

Neuron = Mapping[str, Any] | None  # A kernel is given these facts about the device on Neuron, and None elsewhere.

WORK_FOLDER = "work"
CAST_TYPES = {"bfloat16": "bf16", "float16": "fp16", "tf32": "tf32"}


def compiler_arguments(neuron: Mapping[str, Any], cast: str | None, own: Sequence[str]) -> list[str]:
    """Return the compiler's arguments. The user's own flags come last, so they override the others."""
    casting = ["--auto-cast", "matmult", "--auto-cast-type", CAST_TYPES[cast]] if cast else ["--auto-cast", "none"]
    cores = ["--logical-nc-config", str(neuron["lnc"])] if neuron["target"] in ("trn2", "trn3") else []
    return [*casting, "--target", neuron["target"], *cores, *own]


def trace(model: Any, inputs: tuple[torch.Tensor, ...], folder: Path, arguments: list[str]) -> Any:
    import torch_neuronx

    if not hasattr(torch_neuronx, "trace"):
        raise Unsupported("the native SDK has no tracer; use `eager`, or the traced SDK (torch-neuronx 2.9)")
    work = (folder / WORK_FOLDER).absolute()
    work.mkdir()
    with chdir(folder):  # The compiler writes its log into the current folder.
        return torch_neuronx.trace(
            model,
            inputs,
            compiler_workdir=str(work),
            compiler_args=arguments,
            inline_weights_to_neff=True,
            cpu_backend=True,  # Tracing then needs no chip, and so reserves none.
        )

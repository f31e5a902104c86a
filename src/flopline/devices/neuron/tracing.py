"""Traces a model for Neuron. Every option is passed explicitly, because the SDK's defaults have changed over time."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import torch

from flopline.errors import Unsupported

Neuron = Mapping[str, Any] | None  # A kernel is given these facts about the device on Neuron, and None elsewhere.

WORK_FOLDER = "work"
OUTPUT_LOG = "log-output.txt"
CAST_TYPES = {"bfloat16": "bf16", "float16": "fp16", "tf32": "tf32"}


def compiler_arguments(neuron: Mapping[str, Any], cast: str | None, own: Sequence[str]) -> list[str]:
    """Return the compiler's arguments. The user's own flags come last, so they override the others."""
    casting = ["--auto-cast", "matmult", "--auto-cast-type", CAST_TYPES[cast]] if cast else ["--auto-cast", "none"]
    cores = ["--logical-nc-config", str(neuron["lnc"])] if neuron["target"] in ("trn2", "trn3") else []
    return [*casting, "--target", neuron["target"], *cores, *own]


def require_tracer(neuron: Mapping[str, Any]) -> None:
    if neuron["sdk"] != "traced":
        raise Unsupported("the native SDK has no tracer; use `eager`, or the traced SDK (the `neuron-traced` extra)")


def register_types() -> None:
    """Make the types of a saved Neuron trace known to torch.jit.load."""
    import torch_neuronx  # noqa: F401


def trace(model: Any, inputs: tuple[torch.Tensor, ...], folder: Path, arguments: list[str]) -> Any:
    import torch_neuronx

    work = (folder / WORK_FOLDER).absolute()
    work.mkdir()
    # The compiler writes its log into the current folder, but prints some errors only to its output.
    with _output_to(folder / OUTPUT_LOG), chdir(folder):
        return torch_neuronx.trace(
            model,
            inputs,
            compiler_workdir=str(work),
            compiler_args=arguments,
            inline_weights_to_neff=True,
            cpu_backend=True,  # Tracing then needs no chip, and so reserves none.
        )


@contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """Send the stdout and stderr of this process, and of those that it starts, to a file."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with path.open("wb") as file:
        for descriptor in saved:
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, original in saved.items():
            os.dup2(original, descriptor)
            os.close(original)

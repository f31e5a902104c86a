"""The linear chain, run eagerly or from a saved trace."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from flopline.kernels import Call

TRACE_FILE = "model.pt"


class Chain(torch.nn.Module):
    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, layers: int) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)
        self.layers = layers

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        for _ in range(self.layers):
            x = torch.nn.functional.linear(x, weight, bias)
        return x


def eager(x: Tensor, weight: Tensor, bias: Tensor | None, *, layers: int) -> Call:
    return partial(Chain(weight, bias, layers), x)


def trace(x: Tensor, weight: Tensor, bias: Tensor | None, *, layers: int, compiled: Path) -> None:
    with _torchscript():
        model = torch.jit.trace(Chain(weight, bias, layers), x, check_trace=False)
        torch.jit.save(model, compiled / TRACE_FILE)


def traced(x: Tensor, weight: Tensor, bias: Tensor | None, *, layers: int, compiled: Path) -> Call:
    with _torchscript():
        model = torch.jit.load(compiled / TRACE_FILE)
    # The weight comes from a factorisation whose last bits depend on the thread count of the process.
    model.weight.copy_(weight)
    # TorchScript profiles the first call and optimises on the second.
    model(x)
    return partial(model, x)


@contextmanager
def _torchscript() -> Iterator[None]:
    """TorchScript is deprecated, but it is what Neuron's tracer saves, and it loads far faster than an export."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit.*")
        yield

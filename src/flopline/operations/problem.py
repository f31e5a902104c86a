"""What a family hands to a worker: operands for the kernel, and the means to check its output."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from flopline.dtypes import DTYPES
from flopline.errors import WrongOutput

BLOCK_ELEMENTS = 2**20  # of a float64 reference held at once

Block = tuple[Tensor, Tensor]  # (output - reference, reference), both float64


@dataclass(frozen=True)
class Part:
    """A piece of the output that must pass on its own."""

    name: str
    blocks: Iterable[Block]
    limit: float  # on the relative Frobenius error
    # The RMS that the reference has on average. Errors are held against at least this, or an output of a
    # few elements that happen to cancel would fail a correct kernel.
    typical_rms: float


class Problem(ABC):
    args: tuple[Tensor | None, ...]
    # Keywords of the family's kernel signature.
    keywords: dict[str, Any]
    # Operands that preparation may not read. They get new values before the last check.
    varying: tuple[Tensor, ...]
    may_be_short = False  # set for a device that would otherwise time the transfer of a large output

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.keywords = {}
        # Further values, for the kernels that name them.
        self.offered: dict[str, Any] = {}

    def normal(self, name: str, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        """Standard normal values that depend only on the name, the shape and the kind of device."""
        return self._draw(torch.empty(shape, dtype=dtype, device=self.device), name)

    def refill(self) -> None:
        for index, operand in enumerate(self.varying):
            self._draw(operand if operand.is_contiguous() else operand.mT, f"refill {index}")

    def _draw(self, tensor: Tensor, name: str) -> Tensor:
        generator = torch.Generator(self.device).manual_seed(zlib.crc32(name.encode()))
        # Drawn in float32 at least: torch's CPU generator is several times slower in 16-bit types.
        wide = torch.promote_types(tensor.dtype, torch.float32)
        for piece in tensor.view(-1).split(BLOCK_ELEMENTS):
            piece.copy_(torch.randn(piece.shape, dtype=wide, device=self.device, generator=generator))
        return tensor

    @abstractmethod
    def parts(self, output: Any) -> Iterator[Part]:
        """Compare with the reference, which is computed block by block and only after the kernel ran."""

    def details(self, output: Any) -> dict[str, Any]:
        """Facts about a correct output, to store with the result."""
        return {}


def torch_dtype(name: str) -> torch.dtype:
    found: torch.dtype = getattr(torch, DTYPES[name].storage)
    return found


def sum_limit(dtype: str, terms: float) -> float:
    """The error allowed in sums of `terms` products.

    Rounding the result errs by 0.42 roundoffs, and summing in the worst order, one by one, by 0.3 of the
    accumulator's times sqrt(terms). TF32 hardware may also truncate both operands.
    """
    kind = DTYPES[dtype]
    roundings = 4 if dtype == "tf32" else 2
    return roundings * kind.roundoff + DTYPES[kind.accumulator].roundoff * (2 + math.sqrt(terms))


def expect(output: Any, shape: tuple[int, ...], dtype: torch.dtype, *, sparse_too: bool = False) -> Tensor:
    if not isinstance(output, Tensor):
        raise WrongOutput(f"the call returned {type(output).__name__}, not a tensor")
    if output.shape != shape:
        raise WrongOutput(f"the output has shape {list(output.shape)}, not {list(shape)}")
    if output.dtype != dtype:
        raise WrongOutput(f"the output is {output.dtype}, not {dtype}")
    return output if sparse_too or output.layout == torch.strided else output.to_dense()


def against(output: Tensor, reference: Tensor) -> Block:
    return output.to(reference.device, torch.float64, copy=True).sub_(reference), reference


def spans(length: int, step: int) -> Iterator[slice]:
    step = max(1, step)
    return (slice(start, start + step) for start in range(0, length, step))

"""The ways in which a kernel may quantise an operand, and the values that each of them leaves."""

from dataclasses import dataclass
from itertools import product
from typing import Literal

import torch
from torch import Tensor

from flopline.families.fp8.arithmetic import FP8, FP8_MAX

# These say which values share a scale. `blocks` are the case's own, along k. `tiles_128` are 128 by 128.
Span = Literal["blocks", "rows", "tensor", "blocks_128", "tiles_128"]
Scales = Literal["rounded", "float32", "power_of_two"]  # `rounded` scales have the operand's type.

COMMON_WIDTH = 128
TOPS = (FP8_MAX, torch.finfo(FP8).max)
SCALES: tuple[Scales, ...] = ("rounded", "float32")


@dataclass(frozen=True)
class Scheme:
    span: Span
    top: float  # The FP8 value to which the largest magnitude of a span is scaled.
    scales: Scales

    @property
    def name(self) -> str:
        return self.scales if self.scales == "power_of_two" else self.span

    def __str__(self) -> str:
        return self.name if self.scales == "power_of_two" else f"{self.span}, up to {self.top:g}, {self.scales} scales"

    def apply(self, operand: Tensor, rows: slice, block_width: int) -> Tensor:
        """Quantise some rows of an operand whose last dimension is k, and scale them back into float32."""
        values = operand[rows].float()
        height = COMMON_WIDTH if self.span == "tiles_128" else 1
        width = {"blocks": block_width, "rows": values.shape[1], "tensor": values.shape[1]}.get(self.span, COMMON_WIDTH)
        spans = values.unflatten(1, (-1, width)).unflatten(0, (-1, height))
        if self.span == "tensor":
            largest = torch.stack([operand.amin(), operand.amax()]).abs().amax().float()
        else:
            largest = spans.abs().amax((1, 3), keepdim=True)
        scale = (largest / self.top).clamp(min=torch.finfo(operand.dtype).tiny)
        if self.scales == "rounded":
            scale = scale.to(operand.dtype).float()
        elif self.scales == "power_of_two":
            scale = scale.log2().ceil().exp2()
        quantized: Tensor = (spans / scale).clamp_(-self.top, self.top).to(FP8)
        return quantized.float().mul_(scale).reshape(values.shape)


def _schemes(*spans: Span) -> tuple[Scheme, ...]:
    # Scaling by a power of two changes no value's rounding, so one such scheme stands for those of every span.
    return *(Scheme(*parts) for parts in product(spans, TOPS, SCALES)), Scheme("rows", max(TOPS), "power_of_two")


# Where two schemes leave the same values, as one block and a whole row do, the earlier gives the name.
LHS_SCHEMES = _schemes("blocks", "rows", "tensor", "blocks_128")
# A kernel may quantise the right operand anew in its preparation. Its columns are the rows here.
RHS_SCHEMES = _schemes("rows", "tensor", "blocks_128", "tiles_128")

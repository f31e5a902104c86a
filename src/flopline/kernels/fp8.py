"""The double-row algorithm in plain torch, and its unquantised baseline."""

from functools import partial

import torch
from torch import Tensor

from flopline.families.fp8.arithmetic import pack, quantize_blocks
from flopline.families.fp8.cases import TILE_K, TILE_N
from flopline.kernels import Call


def double_row(lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor, *, tiles: tuple[int, int, int]) -> Call:
    """Rounds exactly where the hardware kernel does, but multiplies the FP8 values in float32."""
    (m, k), n = lhs.shape, len(rhs_scale)
    width = TILE_K * tiles[2]
    # A packed row holds, for each column tile, one row of each tile of a pair. Reading the two as
    # consecutive terms gives [block, term, column].
    packed = pack(rhs_quantized).float().view(k // width, width // 2, n // TILE_N, 2, TILE_N)
    right = packed.transpose(2, 3).reshape(k // width, width, n)

    def call() -> Tensor:
        values, scales = quantize_blocks(lhs, width)
        # The left operand's terms in the same order: the two tiles of each pair interleaved.
        left = values.view(m, -1, 2, TILE_K).transpose(2, 3).reshape(m, -1, width).float()
        total = lhs.new_zeros(m, n)
        for block, columns in enumerate(right):
            total += (left[:, block] @ columns).to(lhs.dtype).mul_(scales[:, block])
        return total.mul_(rhs_scale)

    return call


def unquantized(lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor, *, rhs: Tensor) -> Call:
    # Stored as a layer's weight is. Without 16-bit instructions, the other layout is 8 times slower.
    return partial(torch.nn.functional.linear, lhs, rhs.T.contiguous())

"""An FP8 GEMM with a scale for each 1 x 128 block of the activations, and for each 128 x 128 block of the weight.

flopline run family=examples.block_scaled_fp8.block_scaled_fp8 'kernels=[reference,examples.block_scaled_fp8.by_blocks]'
"""

import torch

import flopline

BLOCK = 128


def inputs(*, m, k, n):
    a, b = (torch.randn(rows, k).mul(64).clamp(-448, 448).to(torch.float8_e4m3fn) for rows in (m, n))
    # The scales differ by up to four times. If they were alike, a kernel could use the wrong one unnoticed.
    a_scales, b_scales = (torch.rand(rows, k // BLOCK).mul(2).exp2() / 128 for rows in (m, n // BLOCK))
    return a, a_scales, b, b_scales


def reference(a, a_scales, b, b_scales):
    left = a.float() * a_scales.repeat_interleave(BLOCK, dim=1)
    right = b.float() * b_scales.repeat_interleave(BLOCK, dim=0).repeat_interleave(BLOCK, dim=1)
    return (left @ right.T).to(torch.bfloat16)


block_scaled_fp8 = flopline.Operation(
    inputs,
    reference,
    cases=[{"m": m, "k": 1024, "n": 256} for m in (16, 128)],
    dtype="bfloat16",
    static=["b", "b_scales"],
)


def by_blocks(a, a_scales, b, b_scales, *, blocks=None):
    """Multiply each block of FP8 values as it is, then scale the product and add it up in float32."""
    right = b.float().T.contiguous().split(BLOCK)
    column_scales = b_scales.repeat_interleave(BLOCK, dim=0).T

    def call():
        total = 0
        for block, left in enumerate(a.float().split(BLOCK, dim=1)[:blocks]):
            total = total + (left @ right[block]) * a_scales[:, block, None] * column_scales[block]
        return total.to(torch.bfloat16)

    return call


# Flopline calls each of the following kernels `wrong`.


def one_stale_scale(a, a_scales, b, b_scales):
    """The last block of the weight reuses the scales of the block before it."""
    return by_blocks(a, a_scales, b, torch.cat([b_scales[:, :-1], b_scales[:, -2:-1]], dim=1))


def drops_the_last_block(a, a_scales, b, b_scales):
    return by_blocks(a, a_scales, b, b_scales, blocks=-1)


def requantises_to_e5m2(a, a_scales, b, b_scales):
    """The weight loses one bit of its mantissa."""
    return by_blocks(a, a_scales, b.float().to(torch.float8_e5m2), b_scales)

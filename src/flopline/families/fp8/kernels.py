"""The double-row algorithm in plain torch, torch's scaled matmul, and the unquantised baseline."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from flopline.errors import Unsupported
from flopline.families.fp8.arithmetic import pack, quantize_blocks, quantize_whole
from flopline.families.fp8.cases import TILE_K, TILE_N
from flopline.kernels import Call, with_info

CUDA_MULTIPLE = 16


def double_row(lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor, *, tiles: tuple[int, int, int]) -> Call:
    """Emulate the hardware kernel: round exactly where it does, but multiply the FP8 values in float32."""
    (m, k), n = lhs.shape, len(rhs_scale)
    width = TILE_K * tiles[2]
    # A packed row holds, for each column tile, one row of each tile of a pair. Reading the two as
    # consecutive terms gives [block, term, column].
    packed = pack(rhs_quantized).float().view(k // width, width // 2, n // TILE_N, 2, TILE_N)
    right = packed.transpose(2, 3).reshape(k // width, width, n)

    def call() -> Tensor:
        values, scales = quantize_blocks(lhs, width)
        # Put the left operand's terms in the same order, by interleaving the two tiles of each pair.
        left = values.view(m, -1, 2, TILE_K).transpose(2, 3).reshape(m, -1, width).float()
        total = lhs.new_zeros(m, n)
        for block, columns in enumerate(right):
            total += (left[:, block] @ columns).to(lhs.dtype).mul_(scales[:, block])
        return total.mul_(rhs_scale)

    return with_info(call, emulated=True)


def scaled_rowwise(lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor, *, fast_accum: bool = False) -> Call:
    """Run torch's scaled matmul with one scale for each row and each column. It ignores `tiles`."""
    multiply, right = _scaled_mm(lhs, rhs_quantized, fast_accum)
    columns = rhs_scale.float().reshape(1, -1)
    if lhs.dtype != torch.bfloat16 and lhs.is_cuda:
        raise Unsupported("only bfloat16 output is sure to work with row-wise scales; use fp8.dtype=bfloat16")
    if not lhs.is_cuda and torch.__version__ < "2.12":
        raise Unsupported("row-wise scales on the CPU need torch 2.12 or later")

    def call() -> Tensor:
        values, scales = quantize_blocks(lhs, lhs.shape[1])
        return multiply(values[:, 0], right, scales.float().reshape(-1, 1), columns)

    return call


def scaled_tensorwise(
    lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor, *, rhs: Tensor, fast_accum: bool = False
) -> Call:
    """Run torch's scaled matmul with one scale per operand. The right operand is quantised again, before timing."""
    requantized, right_scale = quantize_whole(rhs)
    multiply, right = _scaled_mm(lhs, requantized, fast_accum)

    def call() -> Tensor:
        values, scale = quantize_whole(lhs)
        return multiply(values, right, scale, right_scale)

    return call


def _scaled_mm(lhs: Tensor, rhs: Tensor, fast_accum: bool) -> tuple[Callable[..., Tensor], Tensor]:
    """Return torch's scaled matmul, and rhs in column-major order.

    CUDA's shape rules are enforced on the CPU too, although the CPU has none of its own.
    """
    if lhs.device.type not in ("cpu", "cuda"):
        raise Unsupported("torch's scaled matmul runs on CUDA, or emulated on the CPU")
    if lhs.is_cuda and torch.cuda.get_device_capability(lhs.device) < (8, 9):
        raise Unsupported("FP8 needs compute capability 8.9 or later (Ada, Hopper); `double_row` emulates it")
    if any(side % CUDA_MULTIPLE for side in rhs.shape) or not lhs.is_contiguous():
        raise Unsupported(f"CUDA's FP8 matmul needs a row-major lhs, and k and n in multiples of {CUDA_MULTIPLE}")
    # Without out_dtype the result would be FP8.
    return partial(torch._scaled_mm, out_dtype=lhs.dtype, use_fast_accum=fast_accum), rhs.T.contiguous().T


def unquantized(lhs: Tensor, rhs_quantized: Tensor, rhs_scale: Tensor, *, rhs: Tensor) -> Call:
    # rhs is stored as a layer's weight is. Without 16-bit instructions, the other layout is 8 times slower.
    return partial(torch.nn.functional.linear, lhs, rhs.T.contiguous())

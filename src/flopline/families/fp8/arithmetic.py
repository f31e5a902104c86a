"""Quantising to FP8 e4m3, and the double-row layout."""

import torch
from torch import Tensor

from flopline.families.fp8.cases import TILE_K, TILE_N

# Neuron's e4m3 ends at 240. Up to that value it has the same bits as torch's e4m3fn, which stands in for it here.
FP8_MAX = 240.0
FP8 = torch.float8_e4m3fn


def scale_for(values: Tensor, dim: int) -> Tensor:
    """Return the float32 scale that maps the largest magnitude along `dim` to FP8_MAX. It is never zero."""
    largest = values.abs().amax(dim, keepdim=True).float()
    return (largest / FP8_MAX).clamp_(min=torch.finfo(values.dtype).tiny)


def to_fp8(values: Tensor, scale: Tensor) -> Tensor:
    # A scale that was rounded down can push the largest value beyond FP8_MAX.
    return (values.float() / scale.float()).clamp_(-FP8_MAX, FP8_MAX).to(FP8)


def quantize_columns(rhs: Tensor) -> tuple[Tensor, Tensor]:
    """Quantise [k, n] by column. Return FP8 [k, n], and scales [n] that are rounded to rhs's type after use."""
    scale = scale_for(rhs, 0)
    return to_fp8(rhs, scale), scale[0].to(rhs.dtype)


def quantize_blocks(lhs: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Quantise [m, k] by block. Return FP8 [m, blocks, width] and scales [m, blocks, 1].

    The scales are rounded to lhs's type before use.
    """
    blocks = lhs.unflatten(1, (-1, width))
    scale = scale_for(blocks, 2).to(lhs.dtype)
    return to_fp8(blocks, scale), scale


def quantize_whole(values: Tensor) -> tuple[Tensor, Tensor]:
    """Quantise a whole tensor. Return the FP8 values and their single float32 scale."""
    scale = scale_for(values.reshape(-1), 0)[0]
    return to_fp8(values, scale), scale


def pack(rhs: Tensor) -> Tensor:
    """Repack [k, n] as [k/2, 2n], putting each pair of consecutive tiles along k side by side."""
    k, n = rhs.shape
    tiles = rhs.reshape(k // (2 * TILE_K), 2, TILE_K, n // TILE_N, TILE_N)
    return tiles.permute(0, 2, 3, 1, 4).reshape(k // 2, 2 * n)

"""A linear layer as sparse @ dense, for any number of tokens."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from flopline.families.sparse.tuned import spmm, transposing
from flopline.families.sparse.tuned.matrix import Matrix

# Few widths serve all numbers of tokens, because each needs a packing of its own.
MAX_WIDTH = 64
WIDTH_STEP = 16
MAX_PLANNED_BLOCKS = 4


class Blocks(NamedTuple):
    """How the tokens are cut up. Inputs that agree in this share a packing."""

    width: int
    planned: int  # The threads are arranged for this many blocks, though a call may have more.

    @classmethod
    def of(cls, tokens: int) -> Self:
        if tokens <= transposing.SIDE:
            return cls(1 if tokens == 1 else transposing.SIDE, 1)
        blocks = math.ceil(tokens / MAX_WIDTH)
        return cls(WIDTH_STEP * math.ceil(tokens / blocks / WIDTH_STEP), min(blocks, MAX_PLANNED_BLOCKS))


def prepare(matrix: Matrix, blocks: Blocks, pool: int) -> Callable[[Tensor], Tensor]:
    """Return a function that maps [..., k] to [..., m]."""
    return _for_one_token(matrix, pool) if blocks.width == 1 else _for_blocks(matrix, blocks, pool)


def _for_one_token(matrix: Matrix, pool: int) -> Callable[[Tensor], Tensor]:
    (multiply, _), m = spmm.multiplier(matrix, 1, pool), matrix.m

    def forward(x: Tensor) -> Tensor:
        vector, out = x.contiguous(), x.new_empty((*x.shape[:-1], m))
        multiply(vector.data_ptr(), out.data_ptr())
        return out

    return forward


def _for_blocks(matrix: Matrix, blocks: Blocks, pool: int) -> Callable[[Tensor], Tensor]:
    m, k, width = matrix.m, matrix.k, blocks.width
    product = spmm.Product(matrix, width, pool, batch=blocks.planned)
    into_blocks = transposing.prepare(matrix.dtype, k, *blocks, pool, into_blocks=True)
    into_rows = transposing.prepare(matrix.dtype, m, *blocks, pool, into_blocks=False)

    def forward(x: Tensor) -> Tensor:
        tokens = x.numel() // k
        rows = x.reshape(tokens, k)
        if tokens < width:
            rows = torch.constant_pad_nd(rows, (0, 0, 0, width - tokens))
        rows, padded_tokens, count = rows.contiguous(), max(tokens, width), math.ceil(tokens / width)
        dense, sums, out = x.new_empty(count, k, width), x.new_empty(count, m, width), x.new_empty(padded_tokens, m)
        into_blocks(padded_tokens, rows.data_ptr(), dense.data_ptr())
        product.run(dense.data_ptr(), sums.data_ptr(), batch=count)
        into_rows(padded_tokens, out.data_ptr(), sums.data_ptr())
        return out[:tokens].view(*x.shape[:-1], m)

    return forward

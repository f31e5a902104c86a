"""FP8 double-row matmul in NKI 0.6, for Trainium2 and later. It keeps to the subset of Python that NKI compiles.

The tensor engine sums over an operand's first axis. In double-row mode it also sums over the second, of length two. So
each block of the left operand is quantised by rows, in its stored layout, and then transposed tile by tile.

Quantising is estimated to take longer than multiplying. So the vector engine passes over the left operand only twice,
to find each row's largest magnitude and to clip, while the scalar engine does the scaling.
"""

from typing import Any

import nki
import nki.isa as nisa
import nki.language as nl

TILE_M = 128
TILE_N = 512
TILE_K = 128
FP8_MAX = 240.0
SMALLEST_SCALE = 6.2e-5  # In float16, anything smaller is subnormal.
SMALLEST_WIDE_SCALE = 1.2e-38


def quantize_rows(stationary: Any, scale: Any, rows: Any, tiles_k: int, scan_tiles: int) -> None:
    """Quantise `rows` [128, width] in HBM into FP8 `stationary` [128 of k, tile, 128 of m].

    Each row's float32 scale is written to `scale` [128, 1].
    """
    block = nl.ndarray((TILE_M, tiles_k * TILE_K), dtype=rows.dtype, buffer=nl.sbuf)
    nisa.dma_copy(dst=block, src=rows)
    # The block is scanned in pieces, because the instruction also writes the magnitudes, for which SBUF has no room.
    scan = scan_tiles * TILE_K
    magnitudes = nl.ndarray((TILE_M, scan), dtype=rows.dtype, buffer=nl.sbuf)
    maxima = nl.ndarray((TILE_M, tiles_k // scan_tiles), dtype=nl.float32, buffer=nl.sbuf)
    for index in range(tiles_k // scan_tiles):
        nisa.tensor_scalar_reduce(
            dst=magnitudes,
            data=block[0:TILE_M, index * scan : (index + 1) * scan],
            op0=nl.abs,
            operand0=0.0,
            reduce_op=nl.maximum,
            reduce_res=maxima[0:TILE_M, index : index + 1],
        )
    highest = nl.ndarray((TILE_M, 1), dtype=nl.float32, buffer=nl.sbuf)
    nisa.tensor_reduce(dst=highest, op=nl.maximum, data=maxima, axis=(1,))
    # The scale is rounded to the operand's type before it is used. The floor keeps a row of zeros finite.
    floor = SMALLEST_WIDE_SCALE
    if rows.dtype == nl.float16:
        floor = SMALLEST_SCALE
    rounded = nl.ndarray((TILE_M, 1), dtype=rows.dtype, buffer=nl.sbuf)
    nisa.tensor_scalar(dst=rounded, data=highest, op0=nl.multiply, operand0=1 / FP8_MAX, op1=nl.maximum, operand1=floor)
    nisa.tensor_copy(dst=scale, src=rounded)
    inverse = nl.ndarray((TILE_M, 1), dtype=nl.float32, buffer=nl.sbuf)
    nisa.reciprocal(dst=inverse, data=scale)
    for tile in range(tiles_k):
        # Values are scaled in float32 and then rounded once. They are clipped, because a scale that was rounded down
        # pushes the largest value beyond FP8_MAX.
        scaled = nl.ndarray((TILE_M, TILE_K), dtype=nl.float32, buffer=nl.sbuf)
        piece = block[0:TILE_M, tile * TILE_K : (tile + 1) * TILE_K]
        nisa.activation(dst=scaled, op=nl.copy, data=piece, scale=inverse)
        turned = nl.ndarray((TILE_K, TILE_M), dtype=nl.float32, buffer=nl.psum)
        nisa.nc_transpose(dst=turned, data=scaled)
        target = stationary[0:TILE_K, tile, 0:TILE_M]
        nisa.tensor_scalar(dst=target, data=turned, op0=nl.minimum, operand0=FP8_MAX, op1=nl.maximum, operand1=-FP8_MAX)


def add_block(total: Any, stationary: Any, moving: Any, scale: Any) -> None:
    """Add scale times one block's product to `total` [128, columns]. `moving` is [128 of k, tile, columns]."""
    _, tiles_k, columns = moving.shape
    product = nl.ndarray((TILE_M, columns), dtype=nl.float32, buffer=nl.psum)
    for pair in range(tiles_k // 2):
        nisa.nc_matmul(
            dst=product,
            stationary=stationary[0:TILE_K, 2 * pair : 2 * pair + 2, 0:TILE_M],
            moving=moving[0:TILE_K, 2 * pair : 2 * pair + 2, 0:columns],
            accumulate=pair > 0,
            perf_mode=nisa.matmul_perf_mode.double_row,
        )
    nisa.scalar_tensor_tensor(dst=total, data=product, op0=nl.multiply, operand0=scale, op1=nl.add, operand1=total)


def load_right(moving: Any, packed: Any, block: int, tile: int, offset: int) -> None:
    """Load one block of one column of tiles, from `offset` within each tile.

    A packed row holds a row of each tile of a pair, side by side.
    """
    _, tiles_k, columns = moving.shape
    for pair in range(tiles_k // 2):
        row = (block * (tiles_k // 2) + pair) * TILE_K
        both = packed[row : row + TILE_K, 2 * tile * TILE_N : 2 * (tile + 1) * TILE_N].reshape_dim(1, (2, TILE_N))
        source = both[0:TILE_K, 0:2, offset : offset + columns]
        nisa.dma_copy(dst=moving[0:TILE_K, 2 * pair : 2 * pair + 2, 0:columns], src=source)


@nki.jit
def double_row_matmul(
    lhs: Any, rhs_bits: Any, rhs_scale: Any, tiles_m: int, tiles_n: int, tiles_k: int, columns: int, scan_tiles: int
) -> Any:
    """Multiply lhs [m, k] by the packed FP8 operand [k/2, 2n], given as bytes, and scale the columns.

    `rhs_scale` [128, n] is one row of scales, repeated. The other arguments are an `nki_plan.Plan`. The physical
    cores of a logical core share the output's blocks round-robin.
    """
    m, k = lhs.shape
    n = rhs_scale.shape[1]
    packed = rhs_bits.view(nl.float8_e4m3)
    out = nl.ndarray((m, n), dtype=lhs.dtype, buffer=nl.shared_hbm)
    width = tiles_k * TILE_K
    across, parts = n // (tiles_n * TILE_N), TILE_N // columns
    core, cores = 0, 1
    if nl.program_ndim() > 0:
        core, cores = nl.program_id(0), nl.num_programs(0)
    for work in range(core, m // (tiles_m * TILE_M) * across * parts, cores):
        index, offset = work // parts, work % parts * columns
        first_row, first_column = index // across * tiles_m, index % across * tiles_n
        totals = nl.ndarray((TILE_M, tiles_m, tiles_n, columns), dtype=nl.float32, buffer=nl.sbuf)
        nisa.memset(dst=totals, value=0.0)
        for block in range(k // width):
            # The right operand's block stays on the chip while the left operand's rows stream past it.
            moving = nl.ndarray((TILE_K, tiles_n, tiles_k, columns), dtype=nl.float8_e4m3, buffer=nl.sbuf)
            for j in range(tiles_n):
                load_right(moving[0:TILE_K, j, 0:tiles_k, 0:columns], packed, block, first_column + j, offset)
            for i in range(tiles_m):
                top = (first_row + i) * TILE_M
                stationary = nl.ndarray((TILE_K, tiles_k, TILE_M), dtype=nl.float8_e4m3, buffer=nl.sbuf)
                scale = nl.ndarray((TILE_M, 1), dtype=nl.float32, buffer=nl.sbuf)
                rows = lhs[top : top + TILE_M, block * width : (block + 1) * width]
                quantize_rows(stationary, scale, rows, tiles_k, scan_tiles)
                for j in range(tiles_n):
                    right = moving[0:TILE_K, j, 0:tiles_k, 0:columns]
                    add_block(totals[0:TILE_M, i, j, 0:columns], stationary, right, scale)
        for j in range(tiles_n):
            left = (first_column + j) * TILE_N + offset
            factors = nl.ndarray((TILE_M, columns), dtype=rhs_scale.dtype, buffer=nl.sbuf)
            nisa.dma_copy(dst=factors, src=rhs_scale[0:TILE_M, left : left + columns])
            for i in range(tiles_m):
                top = (first_row + i) * TILE_M
                result = nl.ndarray((TILE_M, columns), dtype=lhs.dtype, buffer=nl.sbuf)
                nisa.tensor_tensor(dst=result, data1=totals[0:TILE_M, i, j, 0:columns], data2=factors, op=nl.multiply)
                nisa.dma_copy(dst=out[top : top + TILE_M, left : left + columns], src=result)
    return out

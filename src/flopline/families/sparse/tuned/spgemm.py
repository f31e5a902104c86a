"""Computes sparse @ sparse as CSR, by one of two methods. All work on the right operand is in the timed call."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from flopline.devices.cpu import loops
from flopline.errors import Unsupported
from flopline.families.sparse.tuned import packing, spmm
from flopline.kernels import Call, simd, with_info
from flopline.kernels.jit import compiled

# These are rough costs in cycles, used only to choose the method.
SCATTER_CYCLES = 2.0  # This is the cost per scalar product.
VECTOR_CYCLES = 0.9  # This is the cost per vector of products.
EXPAND_CYCLES = 0.5  # This is the cost per element of the expanded operand.
COMPRESS_CYCLES = 2.0  # This is the cost per element of a dense row of the product.
# A row with fewer than n / WALK_SHARE products is collected by walking those products again, not by scanning it.
WALK_SHARE = 4
PRODUCTS_PER_THREAD = 20_000


def prepare(a: Tensor, b: Tensor, threads: int) -> Call:
    (m, k), n = a.shape, b.shape[1]
    left, right = _arrays(a), _arrays(b)
    products_before = np.concatenate([[0], np.cumsum(np.diff(right[0])[left[1]], dtype=np.int64)])[left[0]]
    products = int(products_before[-1])
    threads = max(1, min(threads, (products + m) // PRODUCTS_PER_THREAD))
    vectors = len(left[1]) * n * a.element_size() * 8 / loops.vector_bits()
    expanded_cycles = VECTOR_CYCLES * vectors + EXPAND_CYCLES * k * n + SCATTER_CYCLES * len(right[1])
    most = np.minimum(np.diff(products_before), n)
    expand = expanded_cycles + COMPRESS_CYCLES * m * n < SCATTER_CYCLES * products + COMPRESS_CYCLES * most.sum()
    work_before = np.arange(m + 1) if expand else products_before + np.concatenate([[0], np.cumsum(most + 1)])
    cuts = packing.balanced(work_before, threads)
    # Each thread fills a region of its own. One more element takes the write that follows a full last row.
    regions = np.concatenate([[0], np.cumsum(most)])[cuts] + np.arange(threads + 1)
    if regions[-1] >= 2**31:
        raise Unsupported("the product may have more non-zeros than 32-bit indices can count")
    multiply, tiling = spmm.prepare(a, n, threads) if expand else (None, {})
    fill, collect = (_expand_in_threads, _collect_in_threads) if threads > 1 else (_expand, _collect)
    room, nothing = int(regions[-1]), a.values().new_empty(0)

    def call() -> Tensor:
        full = nothing
        if multiply:
            dense, full = nothing.new_empty(k, n), nothing.new_empty(m, n)
            fill(right, dense.numpy(), threads, 0)
            multiply(dense.data_ptr(), full.data_ptr())
        offsets, columns = torch.empty(m + 1, dtype=torch.int32), torch.empty(room, dtype=torch.int32)
        values = nothing.new_empty(room)
        result = (offsets.numpy(), columns.numpy(), values.numpy())
        collect(left, right, full.data_ptr(), n, cuts, regions, result, 0)
        nnz = _join(cuts, regions, result)
        return torch.sparse_csr_tensor(offsets, columns[:nnz], values[:nnz], (m, n), check_invariants=False)

    return with_info(call, **{**tiling, "method": "expand" if expand else "scatter", "threads": threads})


def _arrays(matrix: Tensor) -> tuple[Any, Any, Any]:
    # The indices are unsigned, so that numba does not test each one for being negative.
    offsets, columns = (x.int().numpy().view(np.uint32) for x in (matrix.crow_indices(), matrix.col_indices()))
    return offsets, columns, matrix.values().numpy()


@compiled()
def _expand(matrix: Any, dense: Any, threads: int, thread: int) -> None:
    offsets, columns, values = matrix
    for row in range(len(dense) * thread // threads, len(dense) * (thread + 1) // threads):
        target = dense[row]
        target[:] = 0
        for at in range(offsets[row], offsets[row + 1]):
            target[columns[at]] = values[at]


@compiled(parallel=True)
def _expand_in_threads(matrix: Any, dense: Any, threads: int, _: int) -> None:
    for thread in prange(threads):
        _expand(matrix, dense, threads, np.int64(thread))


@compiled()
def _collect(left: Any, right: Any, full: int, n: int, cuts: Any, regions: Any, result: Any, thread: int) -> None:
    """Write a thread's rows into its region: from the dense product at `full`, or by scattering if that is 0."""
    (a_offsets, a_columns, a_values), (b_offsets, b_columns, b_values) = left, right
    columns, values = simd.pointer(result[1].ctypes.data, result[1]), simd.pointer(result[2].ctypes.data, a_values)
    accumulator = np.zeros(0 if full else n, a_values.dtype)
    at = regions[thread]
    for row in range(cuts[thread], cuts[thread + 1]):
        sums = simd.pointer(full + row * n * a_values.itemsize if full else np.int64(accumulator.ctypes.data), a_values)
        products = np.int64(n if full else 0)
        for term in range(a_offsets[row], a_offsets[row] if full else a_offsets[row + 1]):
            factor, start, end = a_values[term], b_offsets[a_columns[term]], b_offsets[a_columns[term] + np.uint32(1)]
            products += np.int64(end - start)
            for other in range(start, end):
                sums[b_columns[other]] += factor * b_values[other]
        if products * WALK_SHARE >= n:
            # Every element is written, and kept only if it is not zero: a branch here could not be predicted.
            for column in range(n):
                columns[at], values[at] = column, sums[column]
                at += sums[column] != 0
            accumulator[:] = 0
        else:
            for term in range(a_offsets[row], a_offsets[row + 1]):
                for other in range(b_offsets[a_columns[term]], b_offsets[a_columns[term] + np.uint32(1)]):
                    value = accumulator[b_columns[other]]
                    columns[at], values[at], accumulator[b_columns[other]] = b_columns[other], value, 0
                    at += value != 0
        result[0][row + 1] = at


@compiled(parallel=True)
def _collect_in_threads(left: Any, right: Any, full: int, n: int, cuts: Any, regions: Any, result: Any, _: int) -> None:
    for thread in prange(len(cuts) - 1):
        _collect(left, right, full, n, cuts, regions, result, np.int64(thread))


@compiled()
def _join(cuts: Any, regions: Any, result: Any) -> Any:
    """Close the gaps between the threads' regions, and return the number of non-zeros."""
    offsets, columns, values = result
    offsets[0] = 0
    for thread in range(1, len(cuts) - 1):
        first, end = cuts[thread], cuts[thread + 1]
        if first < end:
            source, target = regions[thread], np.int64(offsets[first])
            count = offsets[end] - source
            simd.move(columns.ctypes.data + 4 * target, columns.ctypes.data + 4 * source, 4 * count)
            size = values.itemsize
            simd.move(values.ctypes.data + size * target, values.ctypes.data + size * source, size * count)
            offsets[first + 1 : end + 1] -= source - target
    return offsets[-1]

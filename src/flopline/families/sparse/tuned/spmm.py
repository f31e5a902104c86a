"""Computes sparse @ dense with a panel's sums held in vector registers. packing.py explains the terms."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from flopline.errors import Unsupported
from flopline.families.sparse.tuned import packing
from flopline.families.sparse.tuned.packing import FIRST, LAST
from flopline.kernels import simd
from flopline.kernels.jit import compiled

LINE_BYTES = 64
PAGE_BYTES = 4096
ROWS_AHEAD = 6

# These index the `job` array. The parameters travel in one array, because every argument adds to a call's cost.
N, PANELS, PIECE_ROWS, ROW_PARTS, PIECES, THREADS, USED_COUNT, SCRATCH, SCRATCH_BYTES = range(9)
RUNS, STARTS, PART_ROWS, OFFSETS, VALUES, USED = range(9, 15)

Multiply = Callable[[int, int], None]  # The arguments are the addresses of the dense operand and the output.


def prepare(a: Tensor, n: int, threads: int) -> tuple[Multiply, dict[str, Any]]:
    """Return a function that multiplies `a` by any contiguous dense operand of n columns, and the chosen tiling."""
    start = time.perf_counter()
    row_offsets, columns = (x.numpy().astype(np.int64) for x in (a.crow_indices(), a.col_indices()))
    values = a.values().numpy()
    if n == 1:
        return _prepare_vector(row_offsets, columns, values, a.shape[1], threads)
    used = int(np.count_nonzero(np.bincount(columns)))
    tiling = packing.choose(len(a), used, n, len(values), values.itemsize, threads)
    if not tiling.piece_rows and a.shape[1] * n >= 2**32:
        raise Unsupported("the dense operand has more than 2**32 elements")
    packed = packing.pack(row_offsets, columns, values, n, tiling)
    pieces = (len(packed.starts) - 1) // tiling.row_parts // 4
    scratch_rows = tiling.piece_rows + (int(np.diff(packed.part_rows).max()) if pieces > 1 else 0)
    scratch_bytes = (scratch_rows * tiling.vectors * tiling.lanes * values.itemsize // PAGE_BYTES + 1) * PAGE_BYTES
    scratch = torch.zeros(tiling.threads * scratch_bytes, dtype=torch.uint8)  # torch aligns this to a cache line.
    arrays = (packed.runs, packed.starts, packed.part_rows, packed.offsets, packed.values, packed.used)
    sizes = [n, tiling.panels, tiling.piece_rows, tiling.row_parts, pieces, tiling.threads, used]
    job = np.array([*sizes, scratch.data_ptr(), scratch_bytes, *(x.ctypes.data for x in arrays)], np.int64)
    form = simd.form(values.dtype.name, tiling.lanes, tiling.vectors)
    function = _in_threads if tiling.threads > 1 else _share

    def multiply(b: int, out: int, _alive: object = (packed, scratch)) -> None:
        function(job, form, b, out, 0)

    return multiply, {**asdict(tiling), "pack_seconds": round(time.perf_counter() - start, 6)}


@compiled()
def _share(job: Any, form: Any, b: int, out: int, thread: int) -> None:
    """Run one thread's share of the (part, panel) tasks."""
    width = simd.tile_bytes(form)
    stride, in_order = job[N] * simd.element_bytes(form), width - simd.vector_bytes(form)
    last = min(in_order, stride - simd.vector_bytes(form))
    starts, part_rows, used = (
        simd.pointer(job[STARTS], job),
        simd.pointer(job[PART_ROWS], job),
        simd.pointer(job[USED], job),
    )
    piece_rows, pieces, tasks = job[PIECE_ROWS], job[PIECES], job[ROW_PARTS] * job[PANELS]
    copy = job[SCRATCH] + thread * job[SCRATCH_BYTES]
    for task in range(tasks * thread // job[THREADS], tasks * (thread + 1) // job[THREADS]):
        part = task // job[PANELS]
        # The last panel is moved back to end with the row, and computes some columns a second time.
        column = max(0, min(task % job[PANELS] * width, stride - width))
        sums = copy + (piece_rows - part_rows[part]) * width
        for piece in range(pieces):
            first_used = piece * piece_rows
            for row in range(min(piece_rows, job[USED_COUNT] - first_used)):
                # The rows lie too far apart for the hardware prefetcher to predict the next one.
                ahead = b + column + used[min(first_used + row + ROWS_AHEAD, job[USED_COUNT] - 1)] * stride
                for line in range(0, width + 1, LINE_BYTES):
                    simd.prefetch(ahead + line)
                simd.store(
                    simd.load(form, b + column + used[first_used + row] * stride, last), copy + row * width, in_order
                )
            # Runs with the same flags are stored together, and each kind gets a loop of its own.
            at = 4 * (part * pieces + piece)
            target = (out + column, stride, last)
            scratch = (sums, width, in_order)
            if piece_rows:
                source = (copy, in_order)
                _runs(job, form, starts[at], starts[at + 1], source, sums, scratch)
                _runs(job, form, starts[at + FIRST], starts[at + FIRST + 1], source, None, scratch)
                _runs(job, form, starts[at + LAST], starts[at + LAST + 1], source, sums, target)
            _runs(
                job,
                form,
                starts[at + 3],
                starts[at + 4],
                (copy, in_order) if piece_rows else (b + column, last),
                None,
                target,
            )


@compiled()
def _runs(job: Any, form: Any, first: int, end: int, source: Any, sums: int | None, target: Any) -> None:
    """Add up some runs, starting from `sums` or from zero."""
    runs, offsets = simd.pointer(job[RUNS], np.int32), simd.pointer(job[OFFSETS], np.uint32)
    values, width = simd.pointer(job[VALUES], form[0]), simd.tile_bytes(form)
    position = np.int64(runs[2 * first - 1]) if first else np.int64(0)
    for run in range(first, end):
        row, stop = runs[2 * run], runs[2 * run + 1]
        total = (
            simd.zeros(form) if sums is None else simd.load(form, sums + row * width, width - simd.vector_bytes(form))
        )
        while position < stop:
            address = simd.opaque(source[0] + offsets[position] * simd.element_bytes(form))
            total = simd.multiply_add(values[position], simd.load(form, address, source[1]), total)
            position += 1
        simd.store(total, target[0] + row * target[1], target[2])


@compiled(parallel=True)
def _in_threads(job: Any, form: Any, b: int, out: int, _: int) -> None:
    for thread in prange(job[THREADS]):
        _share(job, form, b, out, np.int64(thread))


def _prepare_vector(
    row_offsets: Any, columns: Any, values: Any, k: int, threads: int
) -> tuple[Multiply, dict[str, Any]]:
    threads = max(1, min(threads, len(values) // packing.OPERATIONS_PER_THREAD))
    cuts = packing.balanced(row_offsets + 4 * np.arange(len(row_offsets)), threads)
    narrow = columns.astype(np.uint16 if k <= 2**16 else np.uint32)
    function = _dots_in_threads if threads > 1 else _dots

    def multiply(b: int, out: int) -> None:
        function(row_offsets, narrow, values, cuts, b, out, 0)

    return multiply, {"index_bytes": narrow.itemsize, "threads": threads}


@compiled()
def _dots(row_offsets: Any, all_columns: Any, all_values: Any, cuts: Any, b: int, out: int, thread: int) -> None:
    x, y = simd.pointer(b, all_values), simd.pointer(out, all_values)
    columns = simd.pointer(all_columns.ctypes.data, all_columns)
    values = simd.pointer(all_values.ctypes.data, all_values)
    for row in range(cuts[thread], cuts[thread + 1]):
        at, end = row_offsets[row], row_offsets[row + 1]
        first = second = third = fourth = all_values.dtype.type(0)
        while at + 4 <= end:
            first += values[at] * x[columns[at]]
            second += values[at + 1] * x[columns[at + 1]]
            third += values[at + 2] * x[columns[at + 2]]
            fourth += values[at + 3] * x[columns[at + 3]]
            at += 4
        for rest in range(at, end):
            first += values[rest] * x[columns[rest]]
        y[row] = first + second + (third + fourth)


@compiled(parallel=True)
def _dots_in_threads(row_offsets: Any, columns: Any, values: Any, cuts: Any, b: int, out: int, _: int) -> None:
    for thread in prange(len(cuts) - 1):
        _dots(row_offsets, columns, values, cuts, b, out, np.int64(thread))

"""Choosing a tiling for sparse @ dense from shape and density, and regrouping the sparse operand for it.

The dense operand is cut into panels of columns, each as wide as the vector registers can sum at once, and a
panel into pieces of rows that fit a cache. A *run* is the non-zeros of one sparse row that meet one piece.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flopline.devices import host
from flopline.devices.cpu import loops

FIRST, LAST = 1, 2  # These flag a run. FIRST starts its row's sums from zero, and LAST writes them to the output.

# Fewer sums cannot hide the latency of a multiply-add, and more would make the pieces short.
MIN_VECTORS, MAX_VECTORS = 5, 8
NONZERO_COST = 1.0  # This is the cost of fetching a value and an offset, in vector operations.
MIN_RUN = 5.0  # Shorter runs spend more on moving their sums than the L1 cache saves.
MIN_REUSE = 2.5  # A dense row must be used this often for copying it to pay off.
OPERATIONS_PER_THREAD = 20_000  # With less work than this, waking another thread costs more than it saves.
FIRST_LEVEL_SHARE = 0.9
# One piece may be this multiple of the L1 cache, as spilling a little costs less than a second piece.
ONE_PIECE_SHARE = 1.5
SECOND_LEVEL_SHARE = 0.3
SUMS_SHARE = 0.3  # The partial sums may fill this share of the L2 cache.

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Tiling:
    lanes: int
    vectors: int  # A panel is this many vectors wide.
    panels: int
    piece_rows: int  # This is zero if the dense operand is read in place.
    row_parts: int
    threads: int


@dataclass(frozen=True)
class Packed:
    runs: NDArray[np.int32]  # Each run is stored as [row, end of its non-zeros].
    starts: Indices  # This gives the first run of each [part, piece, flags], with one more entry for the end.
    part_rows: Indices  # This gives each part's first row, with one more entry for the end.
    offsets: NDArray[np.uint32]  # This gives each non-zero's dense row, as an offset in elements within the piece.
    values: NDArray[np.floating]
    used: Indices  # These are the dense rows that at least one non-zero multiplies.


def choose(m: int, k: int, n: int, nnz: int, size: int, threads: int) -> Tiling:
    """Choose a tiling. `k` counts only non-empty columns, `size` is an element's bytes, and n is at least 2."""
    lanes = min(loops.vector_bits() // 8 // size, 2 ** ((n - 1).bit_length() - 1))
    needed = math.ceil(n / lanes)
    widths = range(min(MAX_VECTORS, needed), 1, -1)
    vectors = min(widths, key=lambda v: math.ceil(needed / v) * (max(v, MIN_VECTORS) + NONZERO_COST))
    panels, row_bytes = math.ceil(needed / vectors), vectors * lanes * size
    threads = max(1, min(threads, (nnz + m) * needed // OPERATIONS_PER_THREAD))
    first_level, second_level = host.private_cache_bytes()
    density = nnz / max(1, m * k)
    piece_rows = int(FIRST_LEVEL_SHARE * first_level / row_bytes)
    if density * min(k, piece_rows) < MIN_RUN:
        piece_rows = int(SECOND_LEVEL_SHARE * second_level / row_bytes)
    pieces = 1 if k * row_bytes <= ONE_PIECE_SHARE * first_level else math.ceil(k / piece_rows)
    # Threads split the panels if those divide evenly, because each part of the rows copies every piece again.
    row_parts = 1 if panels >= 8 * threads else threads // math.gcd(panels, threads)
    if pieces > 1:  # The partial sums between pieces should stay in the L2 cache.
        row_parts *= math.ceil(m * row_bytes / row_parts / (SUMS_SHARE * second_level))
    reuse = density * m / row_parts
    if reuse < MIN_REUSE * (3 if k * row_bytes <= first_level else 1) or density * min(k, piece_rows) < 1:
        return Tiling(lanes, vectors, panels, 0, min(m, threads // math.gcd(panels, threads)), threads)
    return Tiling(lanes, vectors, panels, math.ceil(k / pieces), min(m, row_parts), threads)


def balanced(work_before_row: Indices, parts: int) -> Indices:
    """Return the rows at which to cut, so that each part has a similar share of the work."""
    cuts = np.searchsorted(work_before_row, np.linspace(0, work_before_row[-1], parts + 1))
    cuts[0], cuts[-1] = 0, len(work_before_row) - 1
    return cuts


def pack(row_offsets: Indices, columns: Indices, values: NDArray[np.floating], n: int, tiling: Tiling) -> Packed:
    m = len(row_offsets) - 1
    lengths = np.diff(row_offsets)
    present = np.bincount(columns) > 0
    used = np.flatnonzero(present)
    if tiling.piece_rows:
        piece, within = np.divmod((np.cumsum(present) - 1)[columns], tiling.piece_rows)
        offsets, pieces = within * tiling.vectors * tiling.lanes, max(1, math.ceil(len(used) / tiling.piece_rows))
    else:
        piece, offsets, pieces = np.zeros_like(columns), columns * n, 1
    rows = np.repeat(np.arange(m), lengths)
    begins = np.flatnonzero(np.diff(rows * pieces + piece, prepend=-1))
    counts = np.diff(begins, append=len(columns))
    flags = FIRST * (begins == row_offsets[rows[begins]]) + LAST * (begins + counts == row_offsets[rows[begins] + 1])
    # An empty row is a run without non-zeros, which writes zeros.
    empty = np.flatnonzero(lengths == 0)
    none = np.zeros_like(empty)
    row, piece = np.concatenate([rows[begins], empty]), np.concatenate([piece[begins], none])
    begins, counts, flags = (np.concatenate(x) for x in ([begins, none], [counts, none], [flags, none + FIRST + LAST]))
    part_rows = balanced(row_offsets + 2 * np.arange(m + 1), tiling.row_parts)
    group = 4 * ((np.searchsorted(part_rows, row, "right") - 1) * pieces + piece) + flags
    # Runs of equal length are put next to each other, so that the branch predictor learns where each one ends.
    order = np.lexsort((counts, group))
    ends = np.cumsum(counts[order])
    taken = np.repeat(begins[order] - ends + counts[order], counts[order]) + np.arange(len(columns))
    return Packed(
        runs=np.stack([row[order], ends], axis=1).astype(np.int32),
        starts=np.searchsorted(group[order], np.arange(4 * tiling.row_parts * pieces + 1)),
        part_rows=part_rows,
        offsets=offsets[taken].astype(np.uint32),
        values=values[taken],
        used=used,
    )

"""The kernel that moves between a linear layer's rows of tokens and the columns that sparse @ dense works on.

The tokens are cut into *blocks* of equal width, each stored as [feature, token]. The last block is moved back to end
with the tokens. torch's own transposing copy would take about as long as the product.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from flopline.kernel_tools import openmp, simd, stacks
from flopline.kernel_tools.openmp import inlined, portion

SIDE = 8  # The kernel transposes squares of at least this side, so there must be as many tokens and features.
LARGE_SIDE = 16
# If a row's length is a multiple of this, all rows fall into one set of the L1 cache. A set holds fewer lines than a
# large square has rows, so the small square is used then.
CONFLICT_FEATURES = 1024
CHUNK = 64  # A task takes this many features of one block, which fit the L1 cache.
ELEMENTS_PER_THREAD = 2**14  # With less work than this, waking another thread costs more than it saves.


class Job(NamedTuple):
    features: int
    width: int
    into_blocks: int
    threads: int
    counting: Any  # This array holds the numbers below the side.


class Arguments(NamedTuple):
    tokens: int
    rows: int
    blocks: int
    residual: int  # On the way into rows, the rows at this address are added, unless it is zero.


def prepare(dtype: str, features: int, width: int, blocks: int, pool: int, *, into_blocks: bool) -> Callable[..., None]:
    """Return a function of the `Arguments`. `blocks` is the usual number of blocks, and only decides the threads."""
    threads = max(1, min(pool, blocks * width * features // ELEMENTS_PER_THREAD))
    fits = simd.register_bytes() == 64 and dtype != "float64" and features >= LARGE_SIDE and width % LARGE_SIDE == 0
    side = LARGE_SIDE if fits and features % CONFLICT_FEATURES else SIDE
    job = Job(features, width, into_blocks, threads, np.arange(side, dtype=np.uint32))
    return _kernel(dtype, side).bind(job, threads, pool)


@cache
def _kernel(dtype: str, side: int) -> openmp.Kernel:
    return openmp.Kernel(_share, Job, Arguments, stacks.form(dtype, side, 1, side))


@inlined
def _share(job: Job, arguments: Arguments, thread: int, square: Any) -> None:
    size, counting = simd.element_bytes(square), simd.pointer(job.counting, np.uint32)
    side = stacks.height(square)
    blocks, chunks = (arguments.tokens + job.width - 1) // job.width, (job.features + CHUNK - 1) // CHUNK
    first_task, end_task = portion(blocks * chunks, thread, job.threads)
    for task in range(first_task, end_task):
        block, chunk = task // chunks, task % chunks
        first_token = min(block * job.width, arguments.tokens - job.width)
        for token in range(0, job.width, side):
            for wanted in range(chunk * CHUNK, min((chunk + 1) * CHUNK, job.features), side):
                feature = min(wanted, job.features - side)
                in_rows = (arguments.rows + ((first_token + token) * job.features + feature) * size, job.features)
                in_block = (arguments.blocks + ((block * job.features + feature) * job.width + token) * size, job.width)
                source, target = (in_rows, in_block) if job.into_blocks else (in_block, in_rows)
                numbers = stacks.transposed(stacks.load(square, source[0], counting, 0, source[1], 0))
                if arguments.residual:
                    residual = arguments.residual + in_rows[0] - arguments.rows
                    numbers = stacks.add(numbers, stacks.load(square, residual, counting, 0, job.features, 0))
                stacks.store(numbers, square, target[0], counting, 0, target[1], 0)

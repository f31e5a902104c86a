"""Finding kernels whose timed calls do less work than their checked ones.

The timed calls all get the same operands. A kernel that keeps its last answer, or computes only now and then, would
therefore pass the checks around the timing and look many times as fast as it is.
"""

import copy
import random
from statistics import median

import torch
from torch import Tensor

from flopline.engine import outputs
from flopline.engine.checker import Checker
from flopline.errors import WrongOutput

# With this many calls, a fault that strikes one call in 50 at random is seen in 95% of runs.
MAX_CONSECUTIVE_CALLS = 150
MAX_COPIED_BYTES = 2**23  # Larger operands are not kept in two versions.

# A kernel replays its answer if new values make it this much slower, in all but a few of this many pairs of calls.
REPLAY_RATIO = 1.25
PAIRS, MAX_MISSES = 20, 3
MAX_REPLAY_SECONDS = 0.5  # A call that is slower than this is not tested, as the pairs would take too long.
SCALE = 0.96  # New values are the old ones times this, which keeps their signs, their order and their zeros.


class ConsecutiveCalls:
    """Checks call after call, while the operands change between two sets of values.

    It is made before the operands get their new values, and run after that.
    """

    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        memory = [outputs.memory_of(array) for array in _varying_arrays(checker)]
        self._memory = memory if sum(map(len, memory)) <= MAX_COPIED_BYTES else []
        self._earlier = self._snapshot()

    def run(self, seconds: float, least: int = 0) -> None:
        checker, clock = self._checker, self._checker.device.clock
        if not self._memory:
            return
        later, end = self._snapshot(), clock() + seconds
        for count in range(MAX_CONSECUTIVE_CALLS):
            if count >= least and clock() >= end:
                return
            view, values = later if count % 2 else self._earlier
            # torch does not count this write as a change, so an answer that is kept by the tensors' versions is stale.
            for part, saved in zip(self._memory, values, strict=True):
                part.copy_(saved)
            _, output = view.call_once()
            view.verify(output, "in consecutive calls with changing operands")
            checker.checked_calls += 1
            view.poison(output)

    def _snapshot(self) -> tuple[Checker, list[Tensor]]:
        """Return a checker that expects the operands' present values, and a copy of those values."""
        view = copy.copy(self._checker)
        view.problem = copy.copy(view.problem)
        return view, [part.clone() for part in self._memory]


def require_no_replay(checker: Checker, call_seconds: float) -> None:
    """Raise WrongOutput if a call is clearly slower whenever its operands have changed. This spoils their values.

    The operands are rewritten before every call, so the caches are in the same state whether or not they change.
    """
    arrays = _varying_arrays(checker)
    if not arrays or call_seconds > MAX_REPLAY_SECONDS:
        return

    def seconds_after_rewrite(*, changed: bool) -> float:
        _rewrite(arrays, changed=changed)
        return max(checker.call_once()[0], 1e-12)

    ratios, chance = list[float](), random.Random(0)
    while len(ratios) < PAIRS:
        # An extra call now and then keeps a disturbance with a fixed period from always hitting the same side.
        if chance.random() < 0.5:
            seconds_after_rewrite(changed=False)
        ratios.append(seconds_after_rewrite(changed=True) / seconds_after_rewrite(changed=False))
        misses = sum(ratio < REPLAY_RATIO for ratio in ratios)
        if misses > MAX_MISSES or misses > len(ratios) - misses + 1:
            return
    raise WrongOutput(
        f"a call takes {median(ratios):.1f} times as long when its operands have changed, so the timed calls reuse "
        "earlier work; only static operands may be prepared"
    )


def _varying_arrays(checker: Checker) -> list[Tensor]:
    """List the values of the operands that are not static. There are none on a device that computes on copies."""
    if checker.computes_on_copies:
        return []
    return [outputs.arrays_of(tensor)[0] for tensor in checker.problem.varying]


def _rewrite(arrays: list[Tensor], *, changed: bool) -> None:
    for array in arrays:
        memory = outputs.memory_of(array)
        if array.is_floating_point() and array.element_size() > 1 and len(memory) % array.element_size() == 0:
            memory.view(array.dtype).mul_(SCALE if changed else 1.0)
        else:
            memory.add_(0)
        if changed:
            torch.autograd.graph.increment_version(array)

"""Finding kernels whose timed calls do less work than their checked ones.

The timed calls all get the same operands. A kernel that keeps its last answer, or computes only now and then, would
therefore pass the checks around the timing and look many times as fast as it is.
"""

import math
import random
from statistics import median

import torch
from torch import Tensor

from flopline.checks import outputs
from flopline.checks.subject import Subject
from flopline.errors import WrongOutput

# With this many calls, a fault that strikes one call in 50 at random is seen in 96% of runs.
CHECKED_CALLS = 162
QUICK_CALL_SECONDS = 0.001  # A kernel that is quicker than this gets all of those checks.
# The checks may take this many times the timing's budget. Even the larger factor is needed in full only if the output
# differs from call to call, so that each needs a reference.
QUICK_BUDGET_FACTOR, SLOW_BUDGET_FACTOR = 5.0, 0.2
SUSPICIOUS_SHARE = 0.5  # A call that took only this share of the usual time may have skipped its work.

# A kernel keeps earlier work if new values make it this much slower, in all but a few of this many pairs of calls.
KEPT_RATIO = 1.25
PAIRS, MAX_MISSES = 20, 3
# A disturbance can fake such a series of pairs or spoil one, so it takes two series out of at most four.
NEEDED_SERIES, MAX_SERIES = 2, 4
MAX_TESTED_SECONDS = 0.5  # A call that is slower than this is not tested, as the pairs would take too long.
SCALE = 0.96  # New values are the old ones times this, which keeps their signs, their order and their zeros.


def consecutive_calls(subject: Subject) -> None:
    """Check call after call, while the operands change between their two sets of values."""
    effort, clock = subject.effort, subject.device.clock
    # The first round needs one, as only that call has new values in operands whose versions have not changed.
    required = max(effort.least_calls, 1 if subject.is_first_round else 0)
    typical = median(subject.samples)
    is_thorough = typical < QUICK_CALL_SECONDS or min(subject.samples) < SUSPICIOUS_SHARE * typical
    seconds = effort.seconds * (QUICK_BUDGET_FACTOR if is_thorough else SLOW_BUDGET_FACTOR)
    wanted = math.ceil(CHECKED_CALLS / effort.rounds) - subject.checked_calls
    if effort.checked_earlier >= CHECKED_CALLS or typical > seconds:
        wanted = 0
    subject.device.park_idle_threads()
    end = clock() + seconds
    for count in range(max(required, wanted)):
        if count >= required and clock() >= end:
            break
        if subject.value_sets:
            subject.use_saved_values(subject.value_sets[count % 2])
        _, output = subject.call_once()
        subject.verify_output(output)
        subject.poison(output)
    subject.require_intact_operands()


def kept_work(subject: Subject) -> None:
    """Find a kernel that keeps its answer, by calls that are clearly slower whenever the operands have changed.

    This spoils their values. The operands are rewritten before every call, so the caches are in the same state
    whether or not they change.
    """
    arrays, call_seconds = _varying_arrays(subject), median(subject.samples)
    if not arrays or call_seconds > MAX_TESTED_SECONDS or subject.seconds_with_new_values <= KEPT_RATIO * call_seconds:
        return

    chance, slower_series = random.Random(0), 0
    for _ in range(MAX_SERIES):
        ratios = _slowdowns_from_new_values(subject, arrays, chance, gives_up_early=call_seconds >= QUICK_CALL_SECONDS)
        slower_series += sum(ratio >= KEPT_RATIO for ratio in ratios) >= PAIRS - MAX_MISSES
        if slower_series == NEEDED_SERIES:
            raise WrongOutput(
                f"a call takes {median(ratios):.1f} times as long when its operands have changed, so the timed calls "
                "reuse earlier work; only static operands may be prepared"
            )
        if median(ratios) < KEPT_RATIO:
            return


def _slowdowns_from_new_values(
    subject: Subject, arrays: list[Tensor], chance: random.Random, *, gives_up_early: bool
) -> list[float]:
    """Time pairs of calls with and without new values, until there are enough or too many show no slowdown."""

    def seconds_after_rewrite(*, changed: bool) -> float:
        with subject.rewriting():
            _rewrite(arrays, changed=changed)
        seconds, _ = subject.time_call()
        subject.put_back()
        return max(seconds, 1e-12)

    ratios: list[float] = []
    seconds_after_rewrite(changed=False)
    while len(ratios) < PAIRS:
        # A random order keeps a disturbance with a fixed period, or a cold start, from always hitting the same side.
        seconds = {changed: seconds_after_rewrite(changed=changed) for changed in chance.sample([True, False], 2)}
        ratios.append(seconds[True] / seconds[False])
        misses = sum(ratio < KEPT_RATIO for ratio in ratios)
        if misses > MAX_MISSES or (gives_up_early and misses > len(ratios) - misses + 1):
            break
    return ratios


def _varying_arrays(subject: Subject) -> list[Tensor]:
    """List the values of the operands that are not static. There are none on a device that computes on copies."""
    if subject.computes_on_copies:
        return []
    return [outputs.arrays_of(tensor)[0] for tensor in subject.problem.varying]


def _rewrite(arrays: list[Tensor], *, changed: bool) -> None:
    for array in arrays:
        memory = outputs.memory_of(array)
        if array.is_floating_point() and array.element_size() > 1 and len(memory) % array.element_size() == 0:
            memory.view(array.dtype).mul_(SCALE if changed else 1.0)
        else:
            memory.add_(0)
        if changed:
            torch.autograd.graph.increment_version(array)

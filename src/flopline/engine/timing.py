"""Sampling a call within a budget. Every time comes from the device, so a fake one can test the rules."""

import math
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from flopline.engine.job import Protocol

if TYPE_CHECKING:
    from flopline.devices.base import Device

SAMPLES_PER_TURN = 10
MIN_TURNS = 2
TURN_SECONDS = 0.1  # longer budgets are cut into more turns, which keeps rivals close in time
SETTLING_SHARE = 0.15  # of a turn goes unrecorded, while caches refill and threads wake after the rival's
BURST_SETTLING_SHARE = 0.3
SLOW_CALL_SECONDS = 0.05  # a call this long does not notice that
MAX_FIXED_SAMPLES = 1000
YARDSTICK_GAP_SECONDS = 0.0005


def turn_count(protocol: Protocol) -> int:
    if protocol.calls:
        return 1
    return max(MIN_TURNS, round(protocol.seconds / protocol.round_count / TURN_SECONDS))


def typical_yardsticks(samples: Sequence[float], beside: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """For each yardstick, the time that goes with the median sample.

    It comes from the ratios of neighbours. The two medians themselves might stem from different moments.
    """
    if not beside or min(samples) <= 0:
        return {}
    pairs = list(zip(samples, beside, strict=True))
    names = [name for name in beside[0] if all(name in sticks for sticks in beside)]
    return {name: median(samples) * median(sticks[name] / sample for sample, sticks in pairs) for name in names}


class Sampler:
    def __init__(
        self,
        device: "Device",
        call: Callable[[], Any],
        protocol: Protocol,
        *,
        cold: bool,
        first_call_seconds: float,
        singly: bool = False,
    ) -> None:
        self.device, self.call, self.protocol, self.cold = device, call, protocol, cold
        self.samples: list[float] = []
        self.yardsticks: list[dict[str, float]] = []  # beside each sample of the turns
        self.calls = 0
        self.output: Any = None  # of the latest call
        self.warmup_seconds = 0.0
        self._call_seconds = first_call_seconds
        self._round_seconds = protocol.seconds / protocol.round_count
        self._turn_seconds = self._round_seconds / turn_count(protocol)
        self._timed_seconds = self._since_yardsticks = 0.0
        self.singly = singly or cold

    def warm_up(self, share: float) -> None:
        """For this share of the protocol's time, unless it counts the calls."""
        start = self.device.clock()
        if self.protocol.warmup_calls:
            self._run(self.protocol.warmup_calls)
        elif self.protocol.warmup_calls is None:
            self._run_unrecorded(share * self.protocol.warmup_seconds)
        self.warmup_seconds = self.device.clock() - start

    def take_turn(self) -> None:
        if self.protocol.calls:
            self._take_fixed(self.protocol.calls)
        elif self._timed_seconds < self._round_seconds:
            self._take_budgeted()

    def burst(self, seconds: float) -> float:
        """One short turn of a paired comparison: the mean time of a call in it."""
        if self._call_seconds < seconds:
            self._run(self._calls_in(BURST_SETTLING_SHARE * seconds))
        first, end = len(self.samples), self.device.clock() + seconds
        self._sample(1 if self.singly else self._calls_in(seconds))
        while self.singly and self.device.clock() < end:
            self._sample(1)
        return fmean(self.samples[first:])

    def _take_fixed(self, calls: int) -> None:
        block = 1 if self.singly else math.ceil(calls / MAX_FIXED_SAMPLES)
        while self.calls < calls:
            self._sample_with_yardsticks(min(block, calls - self.calls))

    def _take_budgeted(self) -> None:
        end = self.device.clock() + self._turn_seconds
        if self._call_seconds < SLOW_CALL_SECONDS:
            self._run_unrecorded(SETTLING_SHARE * self._turn_seconds)
        while True:
            block = 1 if self.singly else self._block()
            self._sample_with_yardsticks(block)
            if self.device.clock() + block * self._call_seconds / 2 >= end:
                return

    def _block(self) -> int:
        return self._calls_in(self._turn_seconds / SAMPLES_PER_TURN)

    def _calls_in(self, seconds: float) -> int:
        return max(1, int(seconds / max(self._call_seconds, 1e-8)))

    def _run_unrecorded(self, seconds: float) -> None:
        end = self.device.clock() + seconds
        while self.device.clock() < end:
            self._run(self._block())

    def _sample_with_yardsticks(self, calls: int) -> None:
        self._sample(calls)
        self._since_yardsticks += calls * self._call_seconds
        if self.yardsticks and self._since_yardsticks < YARDSTICK_GAP_SECONDS:
            self.yardsticks.append(self.yardsticks[-1])
        else:
            self.yardsticks.append(self.device.yardsticks())
            self._since_yardsticks = 0.0

    def _sample(self, calls: int) -> None:
        if self.cold:
            self.device.evict_cache()
        self._timed_seconds += self._run(calls)
        self.samples.append(self._call_seconds)
        self.calls += calls

    def _run(self, calls: int) -> float:
        self.output = None  # so that the call can have its memory again, as it does within a block
        seconds, self.output = self.device.time(self.call, calls)
        self._call_seconds = seconds / calls
        return seconds

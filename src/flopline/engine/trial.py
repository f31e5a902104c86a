"""One kernel on one case, inside a worker: it is checked, timed, and checked again."""

import json
import math
from statistics import median
from typing import Any

import psutil

from flopline import collector
from flopline.engine import outputs
from flopline.engine.checker import Checker
from flopline.engine.launch import choose_launch
from flopline.engine.measurement import Measurement
from flopline.engine.protocol import Protocol
from flopline.engine.skipped_work import REPLAY_RATIO, ConsecutiveCalls, require_no_replay
from flopline.engine.timing import PAIRED_TURN_SECONDS, Sampler, WarmUp, typical_yardsticks

CONSECUTIVE_CALLS_SHARE = 0.2  # Checking consecutive calls may take this share of `protocol.seconds` on top of it.


class Trial:
    """Making one checks the kernel's first output, and gets the device ready to time it."""

    def __init__(self, checker: Checker, protocol: Protocol, *, cold: bool = False) -> None:
        self.checker, self.device = checker, checker.device
        self.details: dict[str, Any] = {"prepare_seconds": checker.prepare_seconds}
        self._is_first_round = not checker.verified
        with self.device.first_call():
            seconds, output = checker.call_once()
        checker.verify(output, "before timing")
        if self._is_first_round:
            self.details |= checker.problem.details(outputs.mapped(self.device.download, output))
        # A cold cache lasts for only one call, and a latency limit is about single calls.
        one_call_per_sample = cold or protocol.latency_limit_us is not None
        self._launch = choose_launch(checker, protocol.launch, one_call_per_sample=one_call_per_sample)
        self.details |= self._launch.details
        self.device.prepare_timing(checker.call)
        if self.device.profiled_calls:
            calls = protocol.calls or math.ceil(self.device.profiled_calls / protocol.round_count)
            protocol, one_call_per_sample = protocol.model_copy(update={"calls": calls, "warmup_calls": 0}), True
        checker.poison(output)
        self.device.park_idle_threads()
        self.sampler = Sampler(
            self.device,
            checker.call,
            protocol,
            cold=cold,
            one_call_per_sample=one_call_per_sample,
            first_call_seconds=seconds,
        )
        self._waited_seconds = self._turn_seconds = 0.0
        self._resident_bytes = psutil.Process().memory_info().rss

    def take_turn(self, warm_up: WarmUp) -> None:
        with collector.paused():
            if not self.sampler.samples:
                self.sampler.warm_up(warm_up)
            start, waited = self.device.clock(), self.device.waited_seconds()
            self.sampler.take_turn()
        self._waited_seconds += self.device.waited_seconds() - waited
        self._turn_seconds += self.device.clock() - start
        self.device.after_turn()

    def warm_up_for_paired_turns(self, warm_up: WarmUp) -> float:
        """Warm up for at least the length of two turns, and return the time of one call."""
        with collector.paused():
            self.sampler.warm_up(WarmUp(max(warm_up.seconds, 2 * PAIRED_TURN_SECONDS)))
        return self.sampler.call_seconds

    def take_paired_turn(self, calls: int | None) -> None:
        with collector.paused():
            self.sampler.take_paired_turn(calls)

    def finish(self) -> Measurement:
        checker, sampler = self.checker, self.sampler
        self.details["warmup_seconds"] = sampler.warmup_seconds
        self.details["memory_growth_bytes"] = max(0, psutil.Process().memory_info().rss - self._resident_bytes)
        conditions = {"timer": self.device.timer, **self.device.describe()}
        timed = outputs.as_tensors(sampler.output)
        checker.verify(timed, "in the last timed call")
        readings = self.device.readings(checker.call, sampler.protocol.seconds)
        checker.poison(timed)
        checker.verify_further_calls(sampler.protocol.verify_calls or 0)
        info = _plain(dict(getattr(checker.call, "info", {})))
        consecutive_calls = ConsecutiveCalls(checker) if self._is_first_round else None
        when = "after timing, with new values in the operands"
        seconds, last = checker.verify_with_new_values(when, self._launch.replays)
        conditions["output"] = "reused" if outputs.addresses(last) == outputs.addresses(timed) else "allocated"
        if consecutive_calls:
            checker.poison(last)
            del timed, last
            self._look_for_skipped_work(consecutive_calls, seconds)
        return Measurement(
            status="ok",
            samples=sampler.samples,
            turn_seconds=sampler.paired_turns,
            calls=sampler.calls,
            profiled=bool(self.device.profiled_calls),
            verified=checker.verified,
            checked_calls=checker.checked_calls,
            details={**self.details, **readings.details},
            yardsticks=readings.yardsticks or typical_yardsticks(sampler.samples, sampler.yardsticks),
            waiting_share=self._waited_seconds / (self._turn_seconds or 1.0),
            info=info,
            conditions=conditions,
        )

    def _look_for_skipped_work(self, consecutive_calls: ConsecutiveCalls, seconds_with_new_values: float) -> None:
        """A kernel's way of working is the same in every round, so only the first round does this."""
        budget, typical = CONSECUTIVE_CALLS_SHARE * self.sampler.protocol.seconds, median(self.sampler.samples or [0.0])
        if seconds_with_new_values < budget / 2:
            consecutive_calls.run(budget)
        if seconds_with_new_values > REPLAY_RATIO * typical:
            require_no_replay(self.checker, typical)


def _plain(info: dict[Any, Any]) -> dict[str, Any]:
    """Convert a kernel's `info` to values that JSON can hold."""
    text = json.dumps({str(k): v for k, v in info.items()}, skipkeys=True, default=_describe)
    plain: dict[str, Any] = json.loads(text, parse_constant=str)
    return plain


def _describe(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)

"""One kernel on one case, inside a worker: prepare, check, time, check again."""

import json
import math
from collections.abc import Callable, Mapping
from typing import Any

import psutil

from flopline import collector
from flopline.devices.base import Device
from flopline.engine import outputs
from flopline.engine.check import check
from flopline.engine.job import Protocol
from flopline.engine.measurement import Visit
from flopline.engine.operands import Operands
from flopline.engine.timing import Sampler, typical_yardsticks
from flopline.errors import WrongOutput
from flopline.operations.problem import Problem


class Trial:
    """Making one prepares the kernel and checks its first output."""

    def __init__(
        self,
        function: Callable[..., Any],
        problem: Problem,
        device: Device,
        protocol: Protocol,
        *,
        cold: bool = False,
        offered: Mapping[str, Any] | None = None,
        verified: Mapping[str, list[float]] | None = None,
    ) -> None:
        self.problem, self.device = problem, device
        self.verified = dict(verified or {})
        self.details: dict[str, Any] = {}
        self.operands = Operands(problem, device.upload)
        self._as_made = self.operands.fingerprint()
        start = device.clock()
        self.call = self.operands.prepare(function, offered or {})
        device.synchronize()
        self.details["prepare_seconds"] = device.clock() - start
        if not callable(self.call):
            raise TypeError(f"a kernel must return a call without arguments, not {type(self.call).__name__}")
        device.accept(self.call)
        with device.first_call():
            seconds, output = self._call_once()
        self._verify(output, "before timing")
        if not verified:
            self.details |= problem.details(outputs.mapped(device.download, output))
        singly = cold or protocol.latency_limit_us is not None  # a cold cache lasts for one call
        device.adopt(self.call, singly=singly)
        if device.single_calls:
            calls = protocol.calls or math.ceil(device.single_calls / protocol.round_count)
            protocol, singly = protocol.model_copy(update={"calls": calls, "warmup_calls": 0}), True
        outputs.poison(output)
        device.settle()
        self.sampler = Sampler(device, self.call, protocol, cold=cold, singly=singly, first_call_seconds=seconds)
        self._waited_seconds = self._turn_seconds = 0.0
        self._resident_bytes = psutil.Process().memory_info().rss

    def take_turn(self, *, warmup_share: float = 0.0) -> None:
        with collector.paused():
            if not self.sampler.samples:
                self.sampler.warm_up(warmup_share)
            start, waited = self.device.clock(), self.device.waited_seconds()
            self.sampler.take_turn()
        self._waited_seconds += self.device.waited_seconds() - waited
        self._turn_seconds += self.device.clock() - start
        self.device.after_turn()

    def burst(self, seconds: float) -> float:
        with collector.paused():
            return self.sampler.burst(seconds)

    def finish(self) -> Visit:
        self.details["warmup_seconds"] = self.sampler.warmup_seconds
        self.details["memory_growth_bytes"] = max(0, psutil.Process().memory_info().rss - self._resident_bytes)
        conditions = {"timer": self.device.timer, **(self.device.describe() if self._turn_seconds else {})}
        timed = outputs.as_tensors(self.sampler.output)
        self._verify(timed, "in the last timed call")
        readings = self.device.readings(self.call, self.sampler.protocol.seconds)
        outputs.poison(timed)
        for _ in range(self.sampler.protocol.verify_calls or 0):
            self._verify(extra := self._call_once()[1], "in an extra run")
            outputs.poison(extra)
        self.operands.refill()
        self._as_made = self.operands.fingerprint()
        _, last = self._call_once()
        self._verify(last, "after timing, with new values in the operands")
        conditions["output"] = "reused" if outputs.addresses(last) == outputs.addresses(timed) else "allocated"
        return Visit(
            status="ok",
            samples=self.sampler.samples,
            calls=self.sampler.calls,
            verified=self.verified,
            details={**self.details, **readings.details},
            yardsticks=readings.yardsticks or typical_yardsticks(self.sampler.samples, self.sampler.yardsticks),
            waiting_share=self._waited_seconds / (self._turn_seconds or 1.0),
            info=_plain(dict(getattr(self.call, "info", {}))),
            conditions=conditions,
        )

    def _call_once(self) -> tuple[float, Any]:
        self.device.synchronize()
        start = self.device.clock()
        output = self.call()
        self.device.synchronize()
        return self.device.clock() - start, outputs.as_tensors(output)

    def _verify(self, output: Any, when: str) -> None:
        # The reference is computed from the operands, so they must be as they were made.
        if self.operands.fingerprint() != self._as_made:
            raise WrongOutput(f"the kernel changed an operand ({when})")
        # An output that has passed with these very operands needs no second reference.
        output = outputs.mapped(self.device.download, output)
        both = self._as_made + outputs.fingerprint(output)
        if both not in self.verified:
            try:
                errors = check(self.problem.parts(output))
            except WrongOutput as error:
                error.args = (f"{error} ({when})",)
                raise
            self.verified[both] = [errors.frobenius, errors.worst, errors.limit]


def _plain(info: dict[Any, Any]) -> dict[str, Any]:
    """A kernel's `info` as JSON can hold it."""
    text = json.dumps({str(k): v for k, v in info.items()}, skipkeys=True, default=_describe)
    plain: dict[str, Any] = json.loads(text, parse_constant=str)
    return plain


def _describe(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)

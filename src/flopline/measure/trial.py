"""One kernel on one case, inside a worker: prepare, check, time, check again."""

import gc
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

import psutil
import torch

from flopline.devices.base import Device
from flopline.errors import Unsupported, WrongOutput
from flopline.families.problem import Problem
from flopline.measure import outputs
from flopline.measure.check import check
from flopline.measure.job import Protocol
from flopline.measure.timing import Sampler
from flopline.measure.visit import Visit


def named_keywords(function: Callable[..., Any]) -> set[str]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)}


def prepare(function: Callable[..., Any], problem: Problem, offered: Mapping[str, Any]) -> Any:
    """Call a kernel with the operands, and with those further values that it names."""
    parameters = list(inspect.signature(function).parameters.values())
    named = named_keywords(function) - {p.name for p in parameters[: len(problem.args)] if p.kind != p.KEYWORD_ONLY}
    if any(p.kind == p.VAR_KEYWORD for p in parameters):
        named |= problem.keywords.keys()
    if "grad" in problem.keywords.keys() - named:
        raise Unsupported("the kernel has no backward pass: it takes no `grad` keyword")
    values = {**offered, **problem.offered, **problem.keywords}

    def own_view(value: Any) -> Any:
        # Reshaping this in place, or asking for its gradient, does not reach the checker's tensor.
        return value.detach() if isinstance(value, torch.Tensor) else value

    return function(*map(own_view, problem.args), **{name: own_view(values[name]) for name in named & values.keys()})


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
        self._operands = self._fingerprint_operands()
        start = device.clock()
        self.call = prepare(function, problem, offered or {})
        device.synchronize()
        self.details["prepare_seconds"] = device.clock() - start
        if not callable(self.call):
            raise TypeError(f"a kernel must return a call without arguments, not {type(self.call).__name__}")
        seconds, output = self._call_once()
        self._verify(output, "before timing")
        if not verified:
            self.details |= problem.details(output)
        outputs.poison(output)
        self.sampler = Sampler(device, self.call, protocol, cold=cold, first_call_seconds=seconds)
        self._resident_bytes = psutil.Process().memory_info().rss

    def take_turn(self, *, warm_machine: bool = False) -> None:
        gc.disable()
        try:
            if not self.sampler.samples:
                self.sampler.warm_up(machine_too=warm_machine)
            self.sampler.take_turn()
        finally:
            gc.enable()

    def finish(self) -> Visit:
        self.details["warmup_seconds"] = self.sampler.warmup_seconds
        self.details["memory_growth_bytes"] = max(0, psutil.Process().memory_info().rss - self._resident_bytes)
        conditions = {"timer": self.device.timer, **self.device.describe()}
        timed = outputs.as_tensors(self.sampler.output)
        self._verify(timed, "in the last timed call")
        outputs.poison(timed)
        self.problem.refill()
        self._operands = self._fingerprint_operands()
        _, last = self._call_once()
        self._verify(last, "after timing, with new values in the operands")
        conditions["output"] = "reused" if outputs.addresses(last) == outputs.addresses(timed) else "allocated"
        return Visit(
            status="ok",
            samples=self.sampler.samples,
            calls=self.sampler.calls,
            verified=self.verified,
            details=self.details,
            info=_plain(dict(getattr(self.call, "info", {}))),
            conditions=conditions,
        )

    def _call_once(self) -> tuple[float, Any]:
        self.device.synchronize()
        start = self.device.clock()
        output = self.call()
        self.device.synchronize()
        return self.device.clock() - start, outputs.as_tensors(output)

    def _fingerprint_operands(self) -> str:
        problem = self.problem
        return outputs.fingerprint((*problem.args, *problem.keywords.values(), *problem.offered.values()))

    def _verify(self, output: Any, when: str) -> None:
        # The reference is computed from the operands, so they must be as they were made.
        if self._fingerprint_operands() != self._operands:
            raise WrongOutput(f"the kernel changed an operand ({when})")
        # An output that has passed with these very operands needs no second reference.
        both = self._operands + outputs.fingerprint(output)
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

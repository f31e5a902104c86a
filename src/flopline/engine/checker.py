"""Preparing a kernel for one case, and checking its outputs. `flopline.check` and the workers both use this."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from flopline.devices.base import Device
from flopline.engine import outputs
from flopline.engine.job import Job
from flopline.engine.measurement import Verified
from flopline.engine.operands import Operands
from flopline.errors import WrongOutput
from flopline.operations.accuracy import check_parts
from flopline.operations.base import Case
from flopline.operations.problem import Problem


def kernel_context(job: Job, case: Case, compiled: Path | None) -> dict[str, Any]:
    """Return the values that a kernel receives if it has a parameter of that name."""
    device_facts = {job.hardware.kind: job.hardware.facts}
    return {**case.identity(), "threads": job.threads, "compiled": compiled, **device_facts, **job.options}


class Checker:
    """Making one prepares the kernel. `call` is then what is timed."""

    def __init__(
        self,
        function: Callable[..., Any],
        problem: Problem,
        device: Device,
        context: Mapping[str, Any],
        verified: Verified | None = None,
    ) -> None:
        self.problem, self.device = problem, device
        self.verified = dict(verified or {})
        self.checked_calls = 0
        problem.allows_checksums = device.times_transfers
        self._operands = Operands(problem, device.upload)
        self.computes_on_copies = self._operands.are_copies
        self._operands_hash = self._hash(self._operands.tensors)
        bound = self._operands.bind(function, context)
        self.prepare_seconds, prepared = self._timed(bound)
        if callable(prepared):
            self.call: Callable[[], Any] = prepared
        else:
            # The kernel returned its output, so it has no preparation and is timed whole.
            self.call, self.prepare_seconds = bound, 0.0
            vars(bound)["info"] = getattr(function, "info", {})
        device.validate_call(self.call)

    def call_once(self) -> tuple[float, Any]:
        """Return the seconds that one call took on the host's clock, and its output."""
        seconds, output = self._timed(self.call)
        return seconds, outputs.as_tensors(output)

    def verify(self, output: Any, when: str) -> None:
        """Raise WrongOutput, with `when` in its message, unless the output is right and the operands are intact."""
        if self._hash(self._operands.tensors) != self._operands_hash:
            raise WrongOutput(f"the kernel changed an operand ({when})")
        self.checked_calls += 1
        output = outputs.mapped(self.device.download, output)
        # An output that has already passed with these very operands needs no second reference.
        key = self._operands_hash + self._hash(output)
        if key not in self.verified:
            try:
                errors = check_parts(self.problem.parts(output))
            except WrongOutput as error:
                error.args = (f"{error} ({when})",)
                raise
            self.verified[key] = [errors.frobenius, errors.worst, errors.limit]

    def poison(self, output: Any) -> None:
        outputs.poison(output, self._operands.tensors)

    def verify_further_calls(self, count: int) -> None:
        for _ in range(count):
            _, output = self.call_once()
            self.verify(output, "in an extra run")
            self.poison(output)

    def verify_replay(self, replay: Callable[[], Any], when: str) -> None:
        """Check that replaying a graph writes the right output. The output is left poisoned."""
        self.poison(outputs.as_tensors(replay()))
        output = outputs.as_tensors(self._timed(replay)[1])
        self.verify(output, when)
        self.poison(output)

    @contextmanager
    def other_values(self) -> Iterator[None]:
        """Put other values into the operands that are not static, for a block in which nothing is checked."""
        memory = [outputs.memory_of(array) for tensor in self.problem.varying for array in outputs.arrays_of(tensor)]
        saved = [part.clone() for part in memory]
        # A shallow copy writes to the same tensors, but leaves the problem's cached references as they are.
        copy.copy(self.problem).refill()
        try:
            yield
        finally:
            for part, values in zip(memory, saved, strict=True):
                part.copy_(values)

    def verify_with_new_values(self, when: str, replays: Sequence[Callable[[], Any]] = ()) -> tuple[float, Any]:
        """Refill the operands that are not static, then check each replay and one more call, which is returned."""
        self._operands.refill()
        self._operands_hash = self._hash(self._operands.tensors)
        # The replays go first, or an ordinary call could leave them a result that they do not compute themselves.
        for replay in replays:
            self.verify_replay(replay, f"in a graph's replay {when}")
        seconds, output = self.call_once()
        self.verify(output, when)
        return seconds, output

    def _timed(self, call: Callable[[], Any]) -> tuple[float, Any]:
        self.device.synchronize()
        start = self.device.clock()
        returned = call()
        self.device.synchronize()
        return self.device.clock() - start, returned

    def _hash(self, tensors: Any) -> str:
        return outputs.content_hash(tensors, self.device.place)

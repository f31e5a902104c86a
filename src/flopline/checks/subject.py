"""The subject of the checks: one kernel that is prepared for one case."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from torch import Tensor

from flopline.checks import outputs
from flopline.checks.accuracy import Errors, check_parts
from flopline.checks.allocations import GuardedAllocations
from flopline.checks.edges import Edge
from flopline.checks.gradients import Differentiated, Incoming, IncomingGradients, gradients_of
from flopline.checks.guards import Guards
from flopline.checks.operands import Operands
from flopline.checks.problem import Effects, Problem
from flopline.checks.settings import Effort, KernelContext
from flopline.checks.writes import Writes
from flopline.devices.base import Device
from flopline.errors import CannotBeChecked, WrongOutput
from flopline.system import storage
from flopline.system.lifetime import exit_in_forked_child

T = TypeVar("T")

MAX_COPIED_BYTES = 2**28  # Larger operands are not kept in two versions.


@dataclass(frozen=True)
class SavedValues:
    """The values of the operands that are not static."""

    memory: list[tuple[Tensor, Tensor]]  # Each operand's bytes, and a copy of them.
    hashes: list[str]  # There is one for each operand.


class Subject:
    """Making one prepares the kernel. `call` is then what is timed."""

    def __init__(
        self,
        function: Callable[..., Any],
        problem: Problem,
        device: Device,
        context: KernelContext,
        effort: Effort,
        verified: dict[str, list[float]] | None = None,
    ) -> None:
        """`verified` has the errors of each output that earlier rounds have passed, by its hash and its operands'."""
        self.problem, self.device, self.effort = problem, device, effort
        self.verified, self.is_first_round = dict(verified or {}), not verified
        self.checked_calls = 0
        # Whoever times the kernel sets these three for the checks that follow.
        self.samples: Sequence[float] = ()
        self.output: Any = None  # This is the latest call's, for as long as it awaits its check.
        self.replays: Sequence[Callable[[], Any]] = ()  # There is one for each graph that is timed.
        # The checks find these out.
        self.seconds_with_new_values, self.reuses_output = 0.0, False
        self.value_sets: list[SavedValues] = []  # The first and the new values, unless they are too large to keep.

        problem.allows_checksums = device.times_transfers
        self._function, self._context = function, context
        self._operands = Operands(problem, device.upload)
        self._guards = Guards(self._operands.shared_with_problem)
        self._allocations = GuardedAllocations() if effort.guards_allocations else None
        self.computes_on_copies = self._operands.are_copies
        self.effects = Effects()
        self._writable: list[Tensor] = []
        self._incoming: IncomingGradients | None = None
        # These stay where they are while other kinds are tried, since a captured backward pass reads them there.
        self._random_incoming: IncomingGradients | None = None
        self._adopt_values()
        self._prepare()

    def _prepare(self) -> None:
        problem, operands = self.problem, self._operands
        # Only the reference can say which operands a call writes to, so at first they are all copied.
        earlier = Writes(operands.tensors if problem.may_write else ())
        bound = operands.bind(self._function, self._context)
        seconds, prepared = self._timed(bound)
        self.call: Callable[[], Any] = prepared if callable(prepared) else bound
        self.details: dict[str, Any] = {"prepare_seconds": seconds if callable(prepared) else 0.0}
        vars(bound)["info"] = getattr(self._function, "info", {})
        self.device.validate_call(self.call)
        self.effects = problem.effects()
        self._writable = operands.placed([*self.effects.updated, *self.effects.scratch])
        self._writes = earlier.only(self._writable)
        self._forward, self._forward_is_whole = self.call, not callable(prepared)
        if self.effects.has_gradients:
            self._leaves = [*operands.leaves, *problem.parameters_of_kernel(self._function, self.call)]
            self.use_incoming("random")
            if problem.times_backward:
                self.call = lambda: self._differentiated(self._forward(), self._leaves)
        self.first_returned = [] if callable(prepared) else [prepared]  # A kernel without preparation has been called.
        if callable(prepared):
            self._writes.undo()
            if self._allocations:
                self._allocations.keep_watching()

    # Calling the kernel. Between two calls, the operands always hold the values that a call should meet.

    def call_once(self) -> tuple[float, Any]:
        """Return the seconds that one call took on the host's clock, and its answer."""
        seconds, returned = self.time_call()
        return seconds, self.answer(returned)

    def call_between_checks(self) -> tuple[float, Any]:
        """Call once, with the idle threads of the checks and then those of the kernel parked, since they would spin."""
        self.device.park_idle_threads()
        seconds, answer = self.call_once()
        self.device.park_kernel_threads()
        return seconds, answer

    def time_call(self) -> tuple[float, Any]:
        return self._timed(self.call)

    def answer(self, returned: Any, *, with_gradients: bool = True) -> Any:
        """Collect all that the latest call has computed, and put back whatever it has overwritten."""
        if self._incoming and with_gradients and not isinstance(returned, Differentiated):
            returned = self._timed(partial(self._differentiated, returned, self._leaves))[1]
        returned, gradients = returned if isinstance(returned, Differentiated) else (returned, None)
        if self._incoming:
            self._incoming.require_intact()
        if not (self._writable or self._incoming):
            return self.problem.answer(returned, (), gradients)
        given = [*self._writable, *(self._incoming.present if self._incoming else ())]
        updated = [operand.clone() for operand in self._operands.placed(self.effects.updated)]
        # An output may lie in memory that is about to be put back.
        returned, gradients = outputs.apart_from(given, (returned, gradients))
        self._require_intact_guards()
        self.put_back()
        return self.problem.answer(returned, updated, gradients)

    def put_back(self) -> None:
        self._writes.undo()
        if self._incoming:
            self._incoming.restore()

    def between_timed_calls(self) -> Callable[[], None] | None:
        """Return what must be done after each timed call so that the next meets the same values, if anything must."""
        incoming = self._incoming if self.problem.times_backward else None
        if not (self._writable or (incoming and incoming.is_scratch)):
            return None
        self.time_call()
        undo = self._writes.quickest_undo()
        self.put_back()

        def put_back() -> None:
            undo()
            if incoming:
                incoming.restore()

        return put_back

    def _differentiated(self, returned: Any, leaves: Sequence[Tensor | None]) -> Differentiated:
        assert self._incoming
        found = self.problem.returned_tensors(returned)
        return Differentiated(returned, gradients_of(found, self._incoming.tensors, leaves))

    def use_incoming(self, kind: Incoming) -> None:
        self.problem.incoming = kind
        if kind == "random" and self._random_incoming:
            self._incoming = self._random_incoming
            return
        drawn, is_scratch = self.problem.incoming_gradients(), self.effects.may_overwrite_incoming
        self._incoming = IncomingGradients(drawn, self.device.upload, is_scratch=is_scratch)
        if kind == "random":
            self._random_incoming = self._incoming

    @property
    def info(self) -> dict[Any, Any]:
        return dict(getattr(self._forward, "info", {}))

    def call_forward(self) -> Any:
        return self._timed(self._forward)[1]

    def second_instance(self) -> tuple[Callable[[], Any], Callable[[Any], object]]:
        """Prepare the kernel again, on copies of the present operands. Return its forward and its backward pass."""
        copies = Operands(self.problem, lambda operand: self.device.upload(operand.clone()))
        bound = copies.bind(self._function, self._context)
        call = bound if self._forward_is_whole else self._timed(bound)[1]
        leaves = [*copies.leaves, *self.problem.parameters_of_kernel(self._function, call)]
        return lambda: self._timed(call)[1], lambda returned: self._timed(
            partial(self._differentiated, returned, leaves)
        )

    def _timed(self, call: Callable[[], Any]) -> tuple[float, Any]:
        with exit_in_forked_child(), self.problem.gradient_mode(), self._allocations or nullcontext():
            self.device.synchronize()
            start = self.device.clock()
            returned = call()
            self.device.synchronize()
            return self.device.clock() - start, returned

    def poison(self, output: Any) -> None:
        outputs.poison(output, self._operands.tensors)

    # Judging its outputs.

    def verify(self, output: Any) -> None:
        """Raise WrongOutput unless the output is right and the operands are intact."""
        self.require_intact_operands()
        self.verify_output(output)

    def verify_and_poison(self, output: Any) -> None:
        self.verify(output)
        self.poison(output)

    def verify_replay(self, replay: Callable[[], Any]) -> None:
        """Check that replaying a graph writes the right output. The output is left poisoned."""
        self.poison(self.answer(replay(), with_gradients=False))
        self.verify_and_poison(self.answer(self._timed(replay)[1], with_gradients=False))

    def require_intact_operands(self) -> None:
        if [self._hash(operand) for operand in self._operands.tensors] != self._hashes:
            raise WrongOutput(f"the kernel changed {self._changed_operands()}")
        self._require_intact_guards()

    def _require_intact_guards(self) -> None:
        if not self._guards.are_intact():
            raise WrongOutput("the kernel wrote to the memory beside an operand, or between its rows")
        if self._allocations and not self._allocations.are_intact():
            raise WrongOutput("the kernel wrote to the memory beside a tensor that it had allocated")

    def _changed_operands(self) -> str:
        hashes = zip(self.problem.names, self._operands.tensors, self._hashes, strict=False)
        if changed := [name for name, operand, before in hashes if self._hash(operand) != before]:
            remedy = "; if it may, name it in `scratch`" if self.problem.may_write else ""
            return f"an operand that the reference does not ({', '.join(changed)}){remedy}"
        return "an operand"

    def verify_output(self, output: Any) -> None:
        self.checked_calls += 1
        output = outputs.mapped(self.device.download, output)
        # An output that has already passed with these very operands need not be judged again.
        key = self.problem.operands_hash + self._hash(output)
        if key not in self.verified:
            errors = self._by_own_truth_if_it_fails(lambda: self._judge(output))
            self.verified[key] = [errors.frobenius, errors.worst, errors.limit]

    def verify_if_fair(self, output: Any) -> bool:
        """Verify an output, but return False in place of a verdict if no kernel could be sure to pass."""
        self.require_intact_operands()
        output = outputs.mapped(self.device.download, output)

        def passes() -> bool:
            try:
                self._judge(output)
            except CannotBeChecked:
                return False
            except WrongOutput as fault:
                if self.problem.excuses(output, fault):
                    return False
                raise
            self.checked_calls += 1
            return True

        return self._by_own_truth_if_it_fails(passes)

    def _judge(self, output: Any) -> Errors:
        magnitude = self.problem.magnitude
        parts = self.problem.parts(output)
        try:
            return check_parts(replace(part, typical_rms=magnitude * part.typical_rms) for part in parts)
        except WrongOutput:
            if self.effort.is_fuzzing and self.problem.is_ill_conditioned(output):
                raise CannotBeChecked("the case is so ill-conditioned that a right kernel could err as much") from None
            raise

    def _by_own_truth_if_it_fails(self, judge: Callable[[], T]) -> T:
        try:
            return judge()
        except (WrongOutput, CannotBeChecked):
            if not self.problem.truths.stop_sharing():
                raise
        return judge()

    # Changing the values of the operands that are not static.

    def use_new_values(self) -> None:
        can_keep = sum(map(len, self._varying_memory())) <= MAX_COPIED_BYTES
        self.value_sets = [self._saved_values()] if can_keep else []
        self.problem.refill()
        self._adopt_values()
        self.value_sets += [self._saved_values()] if can_keep else []

    def use_ordinary_values(self) -> None:
        """Go back to the new values, after a check has made others of them."""
        if self.value_sets:
            self.use_saved_values(self.value_sets[-1])
        else:
            self.problem.refill()
            self._adopt_values()

    def use_edge_values(self, edge: Edge) -> bool:
        """Make edge values of the new values. Return False if no kernel can be tested on them."""
        self.use_ordinary_values()
        is_usable = self.problem.apply_edge(edge)
        self._adopt_values()
        return is_usable

    def use_saved_values(self, saved: SavedValues) -> None:
        # torch does not count these writes as changes, so an answer that is kept by the tensors' versions goes stale.
        for part, values in saved.memory:
            outputs.copy_bytes(part, values)
        self._adopt_values(saved.hashes)

    @contextmanager
    def other_values(self) -> Iterator[None]:
        """Put other values into the operands, for a block in which nothing is checked."""
        saved = self._saved_values()
        self.problem.refill()
        self._adopt_values()
        try:
            yield
        finally:
            self.put_back()
            self.use_saved_values(saved)

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Let a block change the values, for calls that are only timed."""
        yield
        self._guards.renew_padding()
        self._writes = Writes(self._writable)

    def _varying_memory(self) -> list[Tensor]:
        return [outputs.memory_of(array) for tensor in self.problem.varying for array in outputs.arrays_of(tensor)]

    def _saved_values(self) -> SavedValues:
        memory = [(part, outputs.copy_bytes(part.new_empty(len(part)), part)) for part in self._varying_memory()]
        return SavedValues(memory, self._hashes)

    def _adopt_values(self, hashes: list[str] | None = None) -> None:
        self._operands.update_copies()
        self._hashes = hashes or [self._hash(operand) for operand in self._operands.tensors]
        self.problem.operands_hash = storage.digest(self._hashes)
        self._writes = Writes(self._writable)

    def _hash(self, tensors: Any) -> str:
        return outputs.content_hash(tensors, self.device.place)

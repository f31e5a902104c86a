"""One round of one case: the rivals prepare and are checked, take turns at being timed, and are checked again."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from flopline.devices import cores
from flopline.engine import compiling, memory
from flopline.engine.disturbance import is_busy
from flopline.engine.job import Entry
from flopline.engine.measurement import Measurement, RoundSoFar
from flopline.engine.pool import WorkerHandle, WorkerPool
from flopline.engine.processes import StepFailed
from flopline.engine.protocol import Protocol
from flopline.engine.stopping import base_goes_first
from flopline.engine.timing import PAIRED_TURN_SECONDS, WarmUp, turn_count
from flopline.engine.worker import Worker

P = ParamSpec("P")
T = TypeVar("T")

# A fresh worker on a machine that is already warm has only itself to warm up, which takes this share of the time.
WARM_MACHINE_SHARE = 0.25
# In paired turns, slow calls get fewer turns, so that a pair takes no more than this many times a round's budget.
PAIR_BUDGET_FACTOR = 4
# Among many rivals, a turn lies further from those that it is compared with, so a few more turns are needed.
MIN_TURNS_IN_A_CROWD = 4
MAX_BUSY_REPEATS = 2
REPEAT_TIMEOUT_SHARE = 0.1  # A round that has used this share of `protocol.timeout` is not repeated.
MAX_WORKERS = 64  # More rivals than this, or than fit in memory, take their turns in batches.


class Rival:
    """One entry during one round. After a step has failed, its later steps are skipped."""

    def __init__(self, entry: Entry, earlier: Sequence[Measurement], worker: WorkerHandle) -> None:
        self.entry, self.earlier, self.worker = entry, earlier, worker
        self.measurement: Measurement | None = None  # This is set once the round is over for it.

    def call(self, step: Callable[Concatenate[Worker, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T | None:
        if not self.measurement:
            try:
                return self.worker.call(step, *args, **kwargs)
            except StepFailed as failure:
                self.measurement = failure.measurement
        return None


@dataclass(frozen=True)
class Round:
    index: int
    workers: WorkerPool
    models: Path  # The folder of compiled models.
    machine_is_warm: bool  # Whether another round has only just ended.

    def measure(self, entries: Mapping[Entry, Sequence[Measurement]], *, paired: bool) -> dict[Entry, Measurement]:
        """Measure entries that take turns. Each comes with its measurements from earlier rounds."""
        job = next(iter(entries)).candidate.job
        largest = max((entry.case for entry in entries), key=lambda case: case.memory_bytes)
        if refusal := memory.refusal(job, largest):
            return dict.fromkeys(entries, refusal)
        rivals = [Rival(entry, earlier, self.workers.of(entry.candidate)) for entry, earlier in entries.items()]
        if paired and not base_goes_first(self.index):
            rivals.reverse()
        at_once = MAX_WORKERS
        while at_once > 1 and not memory.fit_together(job, largest, min(at_once, len(rivals))):
            at_once //= 2
        for start in range(0, len(rivals), at_once):
            batch = rivals[start : start + at_once]
            if len(batch) < len(rivals):
                self.workers.close_all_but([rival.worker for rival in batch])
            self._take_turns(batch, job.protocol, paired)
        return {rival.entry: rival.measurement for rival in rivals if rival.measurement}

    def _take_turns(self, rivals: list[Rival], protocol: Protocol, paired: bool) -> None:
        compile_seconds = {rival: self._begin(rival) for rival in rivals}
        if paired:
            # Handing over on the workers' own core spares waking an idle one, which is slow in a virtual machine.
            with cores.visiting(rivals[0].worker.cpus[:1]):
                _paired_turns(rivals, protocol)
        else:
            rivals = self._long_turns(rivals, protocol)
        for rival in rivals:
            if found := rival.call(Worker.finish):
                details = found.details
                if compile_seconds[rival] is not None:
                    details = {**details, "compile_seconds": compile_seconds[rival]}
                rival.measurement = replace(found, details=details, cost_seconds=rival.worker.cost_seconds)
                rival.worker.close_if_grown()

    def _begin(self, rival: Rival) -> float | None:
        """Have a rival prepare its kernel. Return the time that compiling took, if the kernel loads a model."""
        candidate, case = rival.entry.candidate, rival.entry.case
        folder = compiling.model_folder(self.models, candidate, case)
        record = compiling.read_record(folder) if folder else None
        if record and record.status != "ok":
            rival.measurement = Measurement(status=record.status, reason=record.reason)
        rival.worker.cost_seconds = 0.0
        verified = rival.earlier[-1].verified if rival.earlier else {}
        rival.call(Worker.begin, case, folder, verified, sum(one.checked_calls for one in rival.earlier))
        return record.seconds if record else None

    def _long_turns(self, rivals: list[Rival], protocol: Protocol) -> list[Rival]:
        """Share out the round's budget in a few turns, and return the rivals in the order of the next step.

        Those whose turns were disturbed take them again, and the samples from before are discarded.
        """
        # The order is reversed for every step, as in A B, B A, so that a steady drift falls on all rivals alike.
        rivals = rivals[::-1]
        due = list(rivals)
        for repeats in count():
            so_far = {}
            for _ in range(turn_count(protocol)):
                for position, rival in enumerate(rival for rival in due if not rival.measurement):
                    warm_up = self._warm_up(rival, protocol, goes_first=position == 0)
                    so_far[rival] = rival.call(Worker.take_turn, warm_up)
                due.reverse()
            due = [rival for rival in due if _needs_repeat(rival, so_far.get(rival), protocol, repeats)]
            if not due:
                break
            for rival in due:
                rival.call(Worker.start_over)
        return rivals[::-1] if turn_count(protocol) % 2 else rivals

    def _warm_up(self, rival: Rival, protocol: Protocol, *, goes_first: bool) -> WarmUp:
        full = protocol.full_warmup_seconds
        if not rival.earlier:
            return WarmUp(full)  # It takes this long to find out whether a kernel starts slowly.
        if "slow_start_seconds" in rival.earlier[0].details:
            return WarmUp(full, always=True)
        if goes_first and (protocol.warmup_seconds is not None or not self.machine_is_warm):
            return WarmUp(full)
        return WarmUp(WARM_MACHINE_SHARE * full)


def _needs_repeat(rival: Rival, so_far: RoundSoFar | None, protocol: Protocol, repeats: int) -> bool:
    """Say whether a rival should take its turns again, having done so `repeats` times. Fixed counts stay exact."""
    has_time = rival.worker.cost_seconds < REPEAT_TIMEOUT_SHARE * protocol.timeout
    if not so_far or protocol.calls or not has_time:
        return False
    if is_busy(so_far.waiting_share):
        return repeats < MAX_BUSY_REPEATS
    may_warm_up = (repeats + 1) * protocol.round_seconds <= protocol.full_warmup_seconds
    return so_far.is_still_falling and may_warm_up and protocol.warmup_calls is None


def _paired_turns(rivals: list[Rival], protocol: Protocol) -> None:
    """Let the rivals alternate in turns so short that the machine's speed hardly changes from one to the next."""
    warm_up = WarmUp(protocol.full_warmup_seconds)
    seconds_of_all = sum(max(rival.call(Worker.warm_up, warm_up) or 0.0, PAIRED_TURN_SECONDS) for rival in rivals)
    # Half of the budget is allowed for the untimed start of each turn, and for switching between the workers.
    turns = round(protocol.round_seconds / 2 / PAIRED_TURN_SECONDS)
    affordable = math.ceil(PAIR_BUDGET_FACTOR * protocol.round_seconds / seconds_of_all)
    fewest = 1 if seconds_of_all >= 1 else 2 if len(rivals) <= 2 else MIN_TURNS_IN_A_CROWD
    turns = max(fewest, min(turns, affordable))
    calls_in_turns: list[int | None] = [None] * turns
    if protocol.calls:
        turns = min(turns, protocol.calls)
        calls_in_turns = [len(range(turn, protocol.calls, turns)) for turn in range(turns)]
    for calls in calls_in_turns:
        for rival in rivals:
            rival.call(Worker.take_paired_turn, calls)

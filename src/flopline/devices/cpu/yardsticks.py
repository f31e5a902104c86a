"""Calibration loops ("yardsticks") that measure how fast the cores under a kernel's threads are right now.

The loops are fixed machine code, so no library upgrade changes them. Sharing a core slows a GEMM and scalar code by
different amounts, so there is a loop of each kind: "gemm" and "scalar". A third, "handover", measures core-to-core
latency by reading what another thread has just written. That takes several times as long when a host moves the two
threads apart.

Stored results are compared through these loops, so a change to what a loop executes needs a new name for it.
"""

import ctypes
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from flopline.devices.cpu import loops

DATA_BYTES = 2**14
LINKS = 64
# The links of the pointer chain lie a page apart, so that no prefetcher fetches the next one, and in different cache
# sets.
LINK_WORDS = (4096 + 64) // 8
ALL_FLAGS = -1  # The C library masks this with FE_ALL_EXCEPT.
# These index the 64-bit words of a thread's record. From TIMES on, each loop has two timespecs: its start and its end.
IDENTITY, FLAGS, TIMES = range(3)
RECORD_WORDS = 16

# Every thread times itself, which leaves out the thread pool's own delays. A raised floating-point flag shows that the
# thread has computed, and not only waited, since the last probe. The first record is only a counter of the others.
PROBE = """
define void @entry(ptr %records) {{
  %flags = call i32 {fetestexcept}(i32 {all_flags})
  %taken = atomicrmw add ptr %records, i64 1 monotonic
  %number = add i64 %taken, 1
  %record = getelementptr [{words} x i64], ptr %records, i64 %number
  {places}
  %identity = call i64 {pthread_self}()
  store i64 %identity, ptr %word0
  %wide = zext i32 %flags to i64
  store i64 %wide, ptr %word1
  {timed}
  call i32 {feclearexcept}(i32 {all_flags})
  ret void
}}
"""
RUN = "call void {loop}(ptr {data}, i64 {steps}, i64 {repeats})"
STAMP = "call i32 {clock}(i32 {monotonic}, ptr %word{word})"

# A launcher makes some threads, including the calling one, call a C function with a pointer.
Launch = Callable[[int, int], object]


class Plan(NamedTuple):
    loop: loops.Loop
    data: int
    steps: int
    repeats: int


class Yardsticks:
    def __init__(self) -> None:
        self._data, address = loops.filled(DATA_BYTES)
        self._chain = np.zeros((LINKS, LINK_WORDS), np.int64)
        # NumPy guarantees that this generator's stream never changes.
        order = np.random.RandomState(0).permutation(LINKS)
        self._links = self._chain.strides[0] * np.roll(order, -1)[np.argsort(order)]
        self._plans = {  # The first two loops take about 50 us each.
            "gemm": Plan(loops.outer_product(min(256, loops.vector_bits())), address, 128, 160),
            "scalar": Plan(loops.scalar(), address, 256, 100),
            "handover": Plan(loops.chase(), self._chain.ctypes.data, LINKS, 1),
        }
        self._system = ctypes.CDLL(None)
        self._engine, self._address = loops.machine_code(self._probe())
        self._call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._address)

    def _probe(self) -> str:
        stamp = partial(STAMP.format, clock=_constant(self._system.clock_gettime), monotonic=time.CLOCK_MONOTONIC)
        lines = []
        for index, plan in enumerate(self._plans.values()):
            run = partial(RUN.format, loop=_constant(plan.loop.run), data=_constant(plan.data), steps=plan.steps)
            if plan.repeats > 1:
                # This warm-up brings the code and the data back into the cache.
                lines.append(run(repeats=plan.repeats // 8))
            lines += [stamp(word=TIMES + 4 * index), run(repeats=plan.repeats), stamp(word=TIMES + 4 * index + 2)]
        return PROBE.format(
            **{name: _constant(self._system[name]) for name in ("fetestexcept", "feclearexcept", "pthread_self")},
            all_flags=ALL_FLAGS,
            words=RECORD_WORDS,
            places="\n".join(f"%word{i} = getelementptr i64, ptr %record, i64 {i}" for i in range(RECORD_WORDS)),
            timed="\n".join(lines),
        )

    def here(self) -> dict[str, float]:
        """Return the seconds that the single-thread loops take on the calling thread's core."""
        [seconds] = self.of_busy_threads(lambda _, records: self._call(records), 1)
        return {name: value for name, value in seconds.items() if name != "handover"}

    def of_busy_threads(self, launch: Launch, threads: int) -> list[dict[str, float]]:
        """Return the loops' seconds for this thread, and for each other thread that computed since the last probe."""
        records = np.zeros((1 + threads, RECORD_WORDS), np.uint64)
        self._chain[:, 0] = self._links
        self._system.feclearexcept(ALL_FLAGS)  # A thread that starts now inherits this thread's flags.
        launch(self._address, records.ctypes.data)
        busy = [row for row in records[1:].tolist() if row[FLAGS] or row[IDENTITY] == threading.get_ident()]
        return [{name: _seconds(*row[TIMES + 4 * i :][:4]) for i, name in enumerate(self._plans)} for row in busy]


def _constant(target: Any) -> str:
    return f"inttoptr (i64 {ctypes.cast(target, ctypes.c_void_p).value} to ptr)"


def _seconds(start: int, start_ns: int, end: int, end_ns: int) -> float:
    return end - start + (end_ns - start_ns) / 1e9

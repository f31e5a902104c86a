"""How fast the cores under some threads are right now, by fixed loops that no library's upgrade changes.

A shared core slows a GEMM and scalar code by different amounts, so there is a loop of each kind. A third reads
what another thread has just written, which takes several times as long when a host moves the two apart. Stored
results are compared through them: a change to what they execute needs new names.
"""

import ctypes
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from flopline.devices.cpu import loops

DATA_BYTES = 2**14
LINKS = 64
LINK_WORDS = (4096 + 64) // 8  # a page apart, so that no prefetcher fetches the next, and in different cache sets
ALL_FLAGS = -1  # the C library masks it with FE_ALL_EXCEPT
# The words of a thread's record. Each loop has two timespecs, for its start and its end.
IDENTITY, FLAGS, TIMES = range(3)
RECORD_WORDS = 16

# Every thread times itself, which leaves out a pool's own delays. A raised floating-point flag shows that the
# thread has computed since it was last here, and not only waited. The first record only counts the others.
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

Launch = Callable[[int, int], object]  # has some threads, this one among them, call a C function with a pointer


class Plan(NamedTuple):
    loop: loops.Loop
    data: int
    steps: int
    repeats: int


class Yardsticks:
    def __init__(self) -> None:
        self._data, address = loops.filled(DATA_BYTES)
        self._chain = np.zeros((LINKS, LINK_WORDS), np.int64)
        order = np.random.RandomState(0).permutation(LINKS)  # this generator's stream is fixed for good
        self._links = self._chain.strides[0] * np.roll(order, -1)[np.argsort(order)]
        self._plans = {  # the first two take some 50 us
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
                lines.append(run(repeats=plan.repeats // 8))  # brings the code and the data back into the cache
            lines += [stamp(word=TIMES + 4 * index), run(repeats=plan.repeats), stamp(word=TIMES + 4 * index + 2)]
        return PROBE.format(
            **{name: _constant(self._system[name]) for name in ("fetestexcept", "feclearexcept", "pthread_self")},
            all_flags=ALL_FLAGS,
            words=RECORD_WORDS,
            places="\n".join(f"%word{i} = getelementptr i64, ptr %record, i64 {i}" for i in range(RECORD_WORDS)),
            timed="\n".join(lines),
        )

    def here(self) -> dict[str, float]:
        """The seconds that the loops take on the calling thread's core."""
        [seconds] = self.of_busy_threads(lambda _, records: self._call(records), 1)
        return {name: value for name, value in seconds.items() if name != "handover"}

    def of_busy_threads(self, launch: Launch, threads: int) -> list[dict[str, float]]:
        """The same for this thread, and for each of the others that has computed since it was last asked."""
        records = np.zeros((1 + threads, RECORD_WORDS), np.uint64)
        self._chain[:, 0] = self._links
        self._system.feclearexcept(ALL_FLAGS)  # a thread that starts now inherits the flags
        launch(self._address, records.ctypes.data)
        busy = [row for row in records[1:].tolist() if row[FLAGS] or row[IDENTITY] == threading.get_ident()]
        return [{name: _seconds(*row[TIMES + 4 * i :][:4]) for i, name in enumerate(self._plans)} for row in busy]


def _constant(target: Any) -> str:
    return f"inttoptr (i64 {ctypes.cast(target, ctypes.c_void_p).value} to ptr)"


def _seconds(start: int, start_ns: int, end: int, end_ns: int) -> float:
    return end - start + (end_ns - start_ns) / 1e9


def waited_seconds() -> float:
    """How long this process's threads have waited for a core. The loops are too short to notice that."""
    nanoseconds = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9

"""How fast the cores under some threads are right now, by fixed loops that no library's upgrade changes.

A shared core slows a GEMM and scalar code by different amounts, so there is a loop of each kind. Stored results
are compared through them: a change to what they execute needs new names.
"""

import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from flopline.devices import loops

DATA_BYTES = 2**14
ALL_FLAGS = -1  # the C library masks it with FE_ALL_EXCEPT
CLOCK_MONOTONIC = 1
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
# The first call brings the code and the data back into the cache.
TIMED = """
  call void {loop}(ptr {data}, i64 {steps}, i64 {few})
  call i32 {clock}(i32 {monotonic}, ptr %word{start})
  call void {loop}(ptr {data}, i64 {steps}, i64 {repeats})
  call i32 {clock}(i32 {monotonic}, ptr %word{end})
"""

Launch = Callable[[int, int], object]  # has some threads, this one among them, call a C function with a pointer


class Yardsticks:
    def __init__(self) -> None:
        # Each loop with its steps and repeats, which take some 50 us.
        self._plans = {
            "gemm": (loops.outer_product(min(256, loops.vector_bits())), 128, 160),
            "scalar": (loops.scalar(), 256, 100),
        }
        self._data, address = loops.filled(DATA_BYTES)
        self._system = ctypes.CDLL("libm.so.6")  # and through it, the C library
        self._engine, self._address = loops.machine_code(self._probe(address))
        self._call = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._address)

    def _probe(self, data: int) -> str:
        shared = {"data": _constant(data), "clock": _constant(self._system.clock_gettime), "monotonic": CLOCK_MONOTONIC}
        timed = [
            TIMED.format(
                **shared, loop=_constant(loop.run), steps=steps, repeats=repeats, few=repeats // 8, start=at, end=at + 2
            )
            for at, (loop, steps, repeats) in zip(range(TIMES, RECORD_WORDS, 4), self._plans.values(), strict=False)
        ]
        return PROBE.format(
            **{name: _constant(self._system[name]) for name in ("fetestexcept", "feclearexcept", "pthread_self")},
            all_flags=ALL_FLAGS,
            words=RECORD_WORDS,
            places="\n".join(f"%word{i} = getelementptr i64, ptr %record, i64 {i}" for i in range(RECORD_WORDS)),
            timed="".join(timed),
        )

    def here(self) -> dict[str, float]:
        """The seconds that each loop takes on the calling thread's core."""
        return self.of_busy_threads(lambda _, records: self._call(records), 1)[0]

    def of_busy_threads(self, launch: Launch, threads: int) -> list[dict[str, float]]:
        """The same for this thread, and for each of the others that has computed since it was last asked."""
        records = np.zeros((1 + threads, RECORD_WORDS), np.uint64)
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

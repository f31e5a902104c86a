"""Real load on the machine, for the tests and for benchmarks/checker.py."""

import os
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def every_core_taken(processes_per_core=1):
    spinners = []
    try:
        for core in [*os.sched_getaffinity(0)] * processes_per_core:
            spinners.append(subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]))
            os.sched_setaffinity(spinners[-1].pid, {core})
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()

"""What very many results and very many jobs cost. Run nothing else meanwhile.

python benchmarks/scale.py [--results 200000] [--jobs 1000]

The results are copies of those in metrics/, each with a case and with times of its own. `merge` joins two files that
hold half of them each, and `compare` judges one such half against another run of the same cases.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from harness import REPOSITORY, scratch_environment


def recorded_results():
    machine = max((REPOSITORY / "metrics/cases").iterdir())
    return [json.loads(line) for file in sorted(machine.glob("*.jsonl")) for line in file.read_text().splitlines()]


def scaled(result, factor):
    """Return the fields of a result that change if all its times are multiplied by a factor."""
    if result["status"] != "ok":
        return {}

    def times(values):
        return [float(f"{value * factor:.5g}") for value in values]

    return {
        "seconds": times([result["seconds"]])[0],
        "interval": result["interval"] and times(result["interval"]),
        "samples": [times(samples) for samples in result["samples"]],
    }


def write_run(file, count, *, first_copy, seed):
    recorded, noise = recorded_results(), random.Random(seed)
    with file.open("w") as lines:
        for index, result in enumerate(islice(cycle(recorded), count)):
            copy = first_copy + index // len(recorded)
            own = {"name": f"{result['name']}/{copy}", "case": {**result["case"], "copy": copy}}
            print(json.dumps({**result, **own, **scaled(result, noise.lognormvariate(0, 0.03))}), file=lines)


def measure(title, arguments, folder):
    """Print a command's time and the most memory that it held, as the kernel counted it."""
    start = time.perf_counter()
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "flopline", *arguments]
        process = subprocess.Popen(command, cwd=folder, env=scratch_environment(folder), stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in (0, 1) or "Traceback" in (folder / "log").read_text():
        sys.exit(f"{title} failed:\n{(folder / 'log').read_text()}")
    print(f"{title}: {seconds:.1f} s, {usage.ru_maxrss / 2**20:.2f} GiB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=int, default=200_000)
    parser.add_argument("--jobs", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, half = Path(name), arguments.results // 2
        if arguments.jobs:
            sweep = ["family=gemm", "gemm=shape", f"gemm.m=range(1,{arguments.jobs + 1})"]
            measure(f"validating {arguments.jobs:,} jobs (target 10 s)", ["run", *sweep, "-m", "--list"], folder)
        if half:
            write_run(folder / "base.jsonl", half, first_copy=0, seed=0)
            write_run(folder / "new.jsonl", half, first_copy=0, seed=1)
            write_run(folder / "other.jsonl", half, first_copy=half, seed=2)
            size = f"{2 * half:,} results (targets 20 s and 1.5 GiB)"
            measure(f"merge, {size}", ["merge", "base.jsonl", "other.jsonl", "--out", "merged"], folder)
            measure(f"compare, {size}", ["compare", "base.jsonl", "new.jsonl"], folder)


if __name__ == "__main__":
    main()

"""Measures all of docs/figures.md again, and writes each script's output into a folder. Run nothing else meanwhile.

    pip install expecttest onnxruntime onnxscript openvino && pip install --no-deps liger-kernel
    python benchmarks/figures.py FOLDER --dlmc DLMC --kernelbench KERNELBENCH --release REVISION [NAME ...]

It takes several hours on two cores, and goes on from what the folder holds. DLMC is the collection or a part of it,
KERNELBENCH a clone of that repository, and REVISION the release to compare with.
"""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = {
    "stored runs": "calibrate.py record {folder}/runs --repeats 13 --trials compare-0",
    "slower runs": "calibrate.py record {folder}/runs --repeats 2 --trials compare-50",
    "live verdicts": "calibrate.py record {folder}/runs --repeats 1 --trials ab-0 ab-5 settle-0 settle-10",
    "verdicts": "calibrate.py judge {folder}/runs",
    "drift": "drift_models.py {folder}/runs/threads-1 {folder}/runs/threads-2",
    "pytest gate": "pytest_gate.py",
    "checker": "checker.py --threads 1 --machine quiet",
    "operator database": "operator_database.py",
    "real kernels": "real_kernels.py liger decoder",
    "spinning": "real_kernels.py spinning",
    "kernelbench": "kernelbench.py {kernelbench}",
    "fuzz, faulty": "fuzz.py faulty",
    "fuzz, right": "fuzz.py right --seconds 4",
    "fuzz, pace": "fuzz.py pace",
    "products": "tuned_kernels.py {dlmc} spmm spmv --against {release}",
    "models": "tuned_kernels.py {dlmc} resnet bert --against {release}",
    "other kernels": "tuned_kernels.py {dlmc} preparing spgemm mhc peak --threads 1 --against {release}",
    "tune": "tune.py --repeats 8",
    "server": "workloads.py server --rounds 1",
    "small server": "workloads.py server --rounds 1 --width 256",
    "real pass": "workloads.py total",
    "scale": "scale.py growth listing --against {release}",
    "own cost": "against_revision.py {release} api pipeline",
    "settling": "against_revision.py {release} settle --repeats 1",
    "pipeline": "overhead.py pipeline",
    "report": "answers.py report",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(COMMANDS), metavar="NAME", help="; ".join(COMMANDS))
    for option in ("--dlmc", "--kernelbench", "--release"):
        parser.add_argument(option, required=True)
    given = parser.parse_intermixed_args()
    given.folder.mkdir(exist_ok=True)
    for name in given.names:
        if (output := given.folder / f"{name}.txt").exists():
            continue
        script, *arguments = (word.format_map(vars(given)) for word in shlex.split(COMMANDS[name]))
        start, unfinished = time.perf_counter(), output.with_suffix(".part")
        with unfinished.open("w") as file:
            command = [sys.executable, "-u", Path(__file__).with_name(script), *arguments]
            status = subprocess.run(command, stdout=file, stderr=subprocess.STDOUT).returncode
        print(f"{name}: status {status} after {time.perf_counter() - start:.0f} s", flush=True)
        if not status:
            unfinished.replace(output)


if __name__ == "__main__":
    main()

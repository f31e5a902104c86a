"""What Flopline itself costs: the default pipeline, a rerun, one case, and many cases.

    python benchmarks/overhead.py [pipeline] [cases]

The pipeline is run in a clone, so it measures the last commit. Run nothing else meanwhile.
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from harness import clone, run, scratch_environment

SPINNER = """
import time, torch

def spin(a, b):
    out = torch.empty(len(a), b.shape[1])
    def call():
        end = time.perf_counter() + 200e-6
        torch.mm(a, b, out=out)
        while time.perf_counter() < end:
            pass
        return out
    return call
"""
ONE_STAGE = "stages:\n  only:\n    cmd: touch out\n    deps: [in]\n    outs: [out]\n"


def pipeline(scratch, environment):
    project = clone(scratch / "project")
    first = run(["dvc", "repro"], project, environment, watch_memory=True)
    print(
        f"default run, empty caches: {first.seconds:.0f} s (target 180), {first.peak_bytes / 2**30:.2f} GiB (target 2)"
    )
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    subprocess.run([*git, "add", "-A"], cwd=project, check=True)
    subprocess.run([*git, "commit", "-qm", "Measure"], cwd=project, check=True)

    floor = scratch / "floor"
    (floor / ".dvc").mkdir(parents=True)
    (floor / ".dvc/config").write_text((project / ".dvc/config").read_text())
    (floor / "dvc.yaml").write_text(ONE_STAGE)
    (floor / "in").touch()
    for command in (["git", "init", "-q"], ["dvc", "repro"]):
        run(command, floor, environment)
    pairs = [[run(["dvc", "repro"], folder, environment) for folder in (project, floor)] for _ in range(7)]
    rerun, one = (median(outcome.seconds for outcome in side) for side in zip(*pairs, strict=True))
    measured = any("stages/bench.py" in outcome.stdout for outcome, _ in pairs)
    dirty = subprocess.check_output(["git", "status", "--porcelain"], cwd=project, text=True)
    print(f"rerun: {rerun:.2f} s, {rerun / one:.1f} times one unchanged stage's {one:.2f} s (target 4)")
    print(f"  measured again: {measured}; Git: {dirty or 'clean'}")


def cases(scratch, environment):
    def flopline(*overrides, watch_memory=False):
        command = ["flopline", "run", "--json", *overrides]
        return run(command, scratch, environment, watch_memory=watch_memory)

    def gemm(count, side, *overrides, watch_memory=False):
        shapes = ",".join(f"{side + index % 20}x{side + index // 20}x{side}" for index in range(count))
        settings = ["family=gemm", "gemm.kernels=torch", f"gemm.cases=[{shapes}]", *overrides]
        return flopline(*settings, watch_memory=watch_memory)

    print("a case and kernel, start-up included (target 0.25 s for calls under 5 ms):")
    runs = {f"gemm near {side}^3": gemm(60, side) for side in (32, 256, 352, 640)}
    runs |= {f"gemm near {side}^3, one thread": gemm(60, side, "threads=1") for side in (32, 256, 352, 640)}
    flopline("family=sparse", "only=spmm/", "sparse.kernels=tiled", "protocol.calls=1")  # generates and compiles
    runs["sparse, forward spmm"] = flopline("family=sparse", "only=spmm/")
    for name, outcome in runs.items():
        calls = [result["seconds"] for result in outcome.json]
        cost = outcome.seconds / len(calls)
        print(f"  {name}: {cost:.3f} s for each of {len(calls)}; median call {median(calls) * 1e3:.3f} ms")

    (scratch / "spinner.py").write_text(SPINNER)
    [spun] = flopline("family=gemm", "gemm.cases=16x16x16", "gemm.kernels=spinner.spin").json
    print(f"a 200 us spin is reported as {spun['seconds'] * 1e6:.1f} us (target: within 3%)")

    few, many = (gemm(count, 64, watch_memory=True) for count in (40, 400))
    print(
        f"400 cases against 40: {many.seconds / few.seconds:.1f} times the time, "
        f"{many.peak_bytes / few.peak_bytes:.2f} times the memory (targets: about 10, and 1)"
    )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["pipeline", "cases"]:
        with tempfile.TemporaryDirectory() as name:
            {"pipeline": pipeline, "cases": cases}[part](Path(name), scratch_environment(Path(name)))

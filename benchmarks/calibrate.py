"""How often `ab` and `compare` are right, on 20 mixed cases with slowdowns planted as real extra work.

    python benchmarks/calibrate.py record FOLDER   # some 6 minutes a repeat; run nothing else meanwhile
    python benchmarks/calibrate.py judge FOLDER    # prints the tables

`record` goes on from what the folder holds, and takes --repeats, --threads and --ab-lines.
`judge` replays the stored runs through today's `compare`. The rivals' rules judge the very same samples.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from itertools import combinations
from pathlib import Path
from statistics import fmean, median

from harness import run
from scipy.stats import mannwhitneyu

from flopline import compare
from flopline.display.tables import table_text
from flopline.results.record import read_results, write_results

GEMMS = [
    *("64x64x96", "128x128x128", "192x256x160", "256x256x256", "384x384x384", "512x512x512", "16x1024x512"),
    "{m:128,k:256,n:256,batch:2,form:linear}",
    "{m:64,k:64,n:128,batch:8,form:bmm}",
    "{m:200,k:200,n:200,dtype:float64}",
]
CASES = [
    *("--multirun", "family=gemm,sparse,chain,mhc", "device=cpu"),
    f"gemm.cases=[{','.join(GEMMS)}]",
    *("sparse.layers=[initial_conv,bottleneck_1_block_group2_1_1]", "sparse.sparsities=[0.7,0.95]"),
    *("sparse.ops=spmm", "sparse.n=128"),
    "chain.cases=[1x64x8,1x129x4,2x96x16]",
    "mhc.cases=[1x4x1280,4x4x2560,32x4x2560]",
]
DENSE = ("gemm", "chain")
SMALL_SHARES = (0.01, 0.02, 0.03)
AB_LINES = {"identical": "0", "busy": "0", "5": "0.05", "small": ",".join(map(str, SMALL_SHARES))}
COMPARE_LINES = {"identical": "0", "25": "0.25", "100": "1"}
DEFAULT_RUN = ["--multirun", "family=gemm,sparse,chain,fp8,mhc", "device=cpu"]
DEFAULT_EVERY = 5  # repeats
LAG = 4  # repeats between the two runs of a comparison


def flopline(folder, planted, *arguments):
    environment = {**os.environ, "PLANTED": planted}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    return run([sys.executable, "-m", "flopline", *arguments], folder, environment, statuses=(0, 1))


@contextmanager
def busy_core():
    process = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        process.kill()
        process.wait()


def record(folder, threads, repeat, ab_lines):
    folder.mkdir(parents=True, exist_ok=True)
    cases = [*CASES, f"threads={threads}"]
    kernels = [f"{family}.kernels=planted.slowed" for family in ("gemm", "sparse", "chain", "mhc")]
    sides = ["--base-kernel", "planted.plain", "--new-kernel", "planted.slowed", "--json", "--samples"]
    for line, planted in COMPARE_LINES.items():
        if (repeat >= LAG or line == "identical") and not (folder / f"run-{line}-{repeat}/results.jsonl").exists():
            flopline(folder, planted, "run", *cases, *kernels, f"out=run-{line}-{repeat}")
    for line in ab_lines:
        if not (file := folder / f"ab-{line}-{repeat}.json").exists():
            with busy_core() if line == "busy" else nullcontext():
                outcome = flopline(folder, AB_LINES[line], "ab", *cases, *sides)
            file.write_text(json.dumps({"seconds": outcome.seconds, "verdicts": outcome.json}))


def by_medians(base, new, threshold):
    """torch.utils.benchmark reports medians and leaves the judging to the reader; this is the same threshold."""
    from torch.utils.benchmark import Measurement, TaskSpec

    before, now = (Measurement(1, times, TaskSpec("", "")).median for times in (base, new))
    return "slower" if now / before > 1 + threshold else "faster" if now / before < 1 - threshold else "same"


def by_asv(base, new, threshold):
    """A factor of 1.1 between the medians, and Mann-Whitney at p < 0.002."""
    ratio = median(new) / median(base)
    if max(ratio, 1 / ratio) <= 1.1 or mannwhitneyu(base, new).pvalue >= 0.002:
        return "same"
    return "slower" if ratio > 1 else "faster"


def judged(verdict, base, new, threshold):
    """Flopline's word, then the rivals'."""
    samples = [[sample for group in side for sample in group] for side in (base, new)]
    return verdict, by_medians(*samples, threshold), by_asv(*samples, threshold)


def false_alarms(runs):
    counts = [sum(any(case[i] in ("slower", "faster") for case in cases) for cases in runs) for i in range(3)]
    return [f"{count} of {len(runs)}" for count in counts]


def share(runs, word):
    cases = [case for cases in runs for case in cases]
    return [f"{fmean(case[i] == word for case in cases):.1%}" if cases else "-" for i in range(3)]


def ab_rows(folder):
    trials = {line: [json.loads(f.read_text()) for f in folder.glob(f"ab-{line}-*.json")] for line in AB_LINES}

    def words(line, planted=None):
        return [
            [
                judged(v["verdict"], v["details"]["base_turns"], v["details"]["new_turns"], 0.03)
                for v in trial["verdicts"]
                if planted in (None, v["details"]["new_info"]["planted"])
            ]
            for trial in trials[line]
        ]

    yield "ab, identical: runs with a false verdict", *false_alarms(words("identical"))
    yield "... with a busy process on the other core", *false_alarms(words("busy"))
    yield "ab, identical: cases called same", *share(words("identical"), "same")
    yield "... with a busy process on the other core", *share(words("busy"), "same")
    yield "ab, 5% slower: found", *share(words("5"), "slower")
    for planted in reversed(SMALL_SHARES):
        yield f"ab, {planted:.0%} slower: found", *share(words("small", planted), "slower")
        cases = [v for t in trials["small"] for v in t["verdicts"] if v["details"]["new_info"]["planted"] == planted]
        if cases:
            yield "... interval wholly above 1", f"{fmean(v['low'] > 1 for v in cases):.1%}", "", ""
    for line, runs in filter(lambda trial: trial[1], trials.items()):
        yield f"ab, {line}: seconds a case", f"{fmean(t['seconds'] / len(t['verdicts']) for t in runs):.2f}", "", ""


def compare_rows(folder):
    def read(line, repeat):
        return read_results(folder / f"run-{line}-{repeat}/results.jsonl")

    repeats = range(LAG, len(list(folder.glob("run-100-*/results.jsonl"))) + LAG)

    def words(line, families=None):
        runs = []
        for repeat in repeats:
            base, new = read("identical", repeat - LAG), read(line, repeat)
            verdicts = {(v.family, v.name): v.verdict for v in compare(base, new)}
            pairs = [(b, n) for b, n in zip(base, new, strict=True) if not families or n.family in families]
            runs.append([judged(verdicts[n.family, n.name], b.samples, n.samples, 0.1) for b, n in pairs])
        return runs

    yield "compare, identical: runs with a false verdict", *false_alarms(words("identical"))
    yield "compare, identical: cases called same", *share(words("identical"), "same")
    yield "compare, 2x slower: found", *share(words("100"), "slower")
    yield "... called same", *share(words("100"), "same")
    yield "compare, 25% slower: dense cases found", *share(words("25", DENSE), "slower")
    yield "... all cases found", *share(words("25"), "slower")
    times = [[datetime.fromisoformat(read("identical", r - lag)[0].measured_at) for lag in (LAG, 0)] for r in repeats]
    yield "compare: median seconds between runs", f"{median((b - a).total_seconds() for a, b in times):.0f}", "", ""
    with tempfile.TemporaryDirectory() as name:
        for side, repeat in (("base", 0), ("new", LAG)):
            many = [replace(r, case={**r.case, "copy": i}) for i in range(250) for r in read("identical", repeat)]
            write_results(Path(name, side, "results.jsonl"), many)
        seconds = [flopline(Path(name), "0", "compare", "base", "new", "--all").seconds for _ in range(3)]
    yield f"compare: seconds for {len(many):,} results", f"{median(seconds):.2f}", "", ""


def judge_default_runs(folder):
    """Every pair of them: with many more cases, and of more kinds, there is more to go wrong."""
    runs = [read_results(file) for file in sorted(folder.glob("default-*/results.jsonl"))]
    trials = [Counter(v.verdict for v in compare(base, new) if v.ratio) for base, new in combinations(runs, 2)]
    if total := sum(trials, Counter()):
        alarms = sum(bool(trial["slower"] + trial["faster"]) for trial in trials)
        print(f"compare, {len(runs)} default runs of {total.total() // len(trials)} times:", end=" ")
        print(f"a false verdict in {alarms} of {len(trials)} pairs; {total['same'] / total.total():.0%} called same")


def judge(folder):
    files = Counter(file.name.rpartition("-")[0] for file in folder.iterdir())
    print(f"{folder.name}:", ", ".join(f"{name}: {count}" for name, count in sorted(files.items())))
    rows = [*ab_rows(folder), *compare_rows(folder)]
    print(table_text(["trial", ">Flopline", ">medians", ">asv"], rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "judge"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--ab-lines", nargs="*", choices=list(AB_LINES), default=list(AB_LINES))
    given = parser.parse_args()
    folders = {count: given.folder.absolute() / f"threads-{count}" for count in given.threads}
    if given.action == "record":
        for number in range(given.repeats + LAG):
            for count, place in folders.items():
                record(place, count, number, given.ab_lines if number < given.repeats else [])
            if number % DEFAULT_EVERY == 0 and not (given.folder / f"default-{number}/results.jsonl").exists():
                flopline(given.folder, "0", "run", *DEFAULT_RUN, f"out=default-{number}")
    else:
        for place in filter(Path.exists, folders.values()):
            judge(place)
        judge_default_runs(given.folder)

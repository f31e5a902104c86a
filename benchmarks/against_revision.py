"""Holds the last commit against an earlier revision of Flopline itself. The two take turns; run nothing else meanwhile.

    python benchmarks/against_revision.py REVISION DLMC [--repeats N]

It times the default `dvc repro` on the matrices in DLMC, a folder or an archive, with empty caches. It also counts how
often `ab` errs on calibrate.py's 20 cases, on identical code and with a planted slowdown of 5%.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from calibrate import CASES
from harness import clone, run, scratch_environment


def check_out(scratch, revision):
    project = clone(scratch / "project")
    subprocess.run(["git", "checkout", "-q", revision], cwd=project, check=True)
    return project, {**scratch_environment(scratch), "PYTHONPATH": f"{project / 'src'}:{project / 'benchmarks'}"}


def repro_seconds(revision, dlmc):
    with tempfile.TemporaryDirectory() as scratch:
        project, environment = check_out(Path(scratch), revision)
        params = project / "params.yaml"
        params.write_text(re.sub("source: generated", lambda _: f"source: {dlmc}", params.read_text()))
        return run(["dvc", "repro"], project, environment).seconds


def ab_rates(revisions, repeats):
    sides = ["--base-kernel", "planted.plain", "--new-kernel", "planted.slowed", "--json"]
    command = [sys.executable, "-m", "flopline", "ab", *CASES, "threads=1", *sides]
    trials = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        checkouts = {
            revision: check_out(Path(scratch, str(index)), revision) for index, revision in enumerate(revisions)
        }
        for repeat in range(repeats):
            for planted in ("0", "0.05"):
                for revision in revisions[:: -1 if repeat % 2 else 1]:
                    project, environment = checkouts[revision]
                    outcome = run(command, project, {**environment, "PLANTED": planted}, statuses=(0, 1))
                    trials[revision, planted].append(
                        ([verdict["verdict"] for verdict in outcome.json], outcome.seconds)
                    )
    for revision in revisions:
        identical, slowed = ([words for words, _ in trials[revision, planted]] for planted in ("0", "0.05"))
        alarms = sum(bool({"slower", "faster"} & set(words)) for words in identical)
        same = fmean(word == "same" for words in identical for word in words)
        found = fmean(word == "slower" for words in slowed for word in words)
        seconds = [fmean(seconds / len(words) for words, seconds in trials[revision, p]) for p in ("0", "0.05")]
        print(
            f"ab at {revision}: a false verdict in {alarms} of {repeats} runs, {same:.1%} called same, "
            f"5% found in {found:.1%}; {seconds[0]:.2f} and {seconds[1]:.2f} s a case"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("revision")
    parser.add_argument("dlmc", type=Path)
    parser.add_argument("--repeats", type=int, default=10, help="of each line of `ab` (default 10)")
    given = parser.parse_args()
    times = defaultdict(list)
    for revision in (given.revision, "HEAD", "HEAD", given.revision):
        times[revision].append(repro_seconds(revision, given.dlmc.absolute()))
        print(f"dvc repro at {revision}: {times[revision][-1]:.0f} s", flush=True)
    print(f"dvc repro: {sum(times['HEAD']) / sum(times[given.revision]):.2f} times as long as at {given.revision}")
    ab_rates([given.revision, "HEAD"], given.repeats)

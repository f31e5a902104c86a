"""Holds `compare`'s drift model against other models on the same recorded runs, and fits its constants.

    python benchmarks/drift_models.py FOLDER... [--revision REVISION] [--fit]

Each FOLDER holds runs of identical code on one machine: those that calibrate.py records in a `threads-N`, or any
others whose folders are named `run-0-*`. Every pair of them is compared, as it is and with one side's times scaled.
--revision adds the model that Flopline had then. --fit searches for the constants of results/drift.py.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import fields, replace
from functools import partial
from itertools import combinations, product
from pathlib import Path
from statistics import fmean, quantiles
from unittest.mock import patch

from harness import clone

from flopline.display.tables import table_text
from flopline.results import drift
from flopline.results.record import read_results
from flopline.results.verdicts import FALSE_ALARM_RATE

THRESHOLD = 0.1
SLOWDOWNS = (1.25, 2)
GEMM_POWERS = (0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 1)
GRID = {"between_runs": (0.01, 0.02, 0.03), "outliers": (0.03, 0.04, 0.05, 0.06, 0.08), "misfit": (0, 0.25, 0.5)}


def comparisons(folder):
    """Return, for each two runs, the pairs of results that `compare` would hand to its drift model."""
    runs = [
        {one.identity: one for one in read_results(file) if len(one.samples) > 1 and "busy" not in one.labels}
        for file in sorted(folder.glob("run-0-*/results.jsonl"))
    ]
    if len(runs) < 2:
        sys.exit(f"{folder} holds fewer than two runs in folders named run-0-*")
    return [[(base[key], new[key]) for key in base if key in new] for base, new in combinations(runs, 2)]


def scaled(result, factor):
    samples = [[factor * sample for sample in of_round] for of_round in result.samples]
    return replace(result, seconds=factor * result.seconds, samples=samples)


def drift_model(pairs, **arguments):
    return [judgement.outcome for judgement in drift.judge(pairs, THRESHOLD, **arguments)]


def without_loops(pairs):
    return drift_model([[replace(result, yardsticks={}) for result in pair] for pair in pairs])


def medians(pairs):
    ratios = [new.seconds / base.seconds for base, new in pairs]
    return ["slower" if ratio > 1 + THRESHOLD else "faster" if ratio < 1 - THRESHOLD else "same" for ratio in ratios]


def rates(model, trials):
    """Return the comparisons with a false alarm, the share of cases called same, and that found of each slowdown."""
    identical = [model(pairs) for pairs in trials]
    alarms = sum(bool({"slower", "faster"} & set(outcomes)) for outcomes in identical)
    shares = [fmean(outcome == "same" for outcomes in identical for outcome in outcomes)]
    # Either run takes its turn as the slowed one, or a machine that got slower would flatter every model.
    both_ways = [*trials, *([(new, base) for base, new in pairs] for pairs in trials)]
    for factor in SLOWDOWNS:
        slowed = [model([(base, scaled(new, factor)) for base, new in pairs]) for pairs in both_ways]
        shares.append(fmean(outcome == "slower" for outcomes in slowed for outcome in outcomes))
    return alarms, *shares


def rates_at(revision, folders):
    """Run this script on an earlier revision's package, and return its rates for each folder."""
    with tempfile.TemporaryDirectory() as scratch:
        project = clone(Path(scratch, "project"))
        subprocess.run(["git", "checkout", "-q", revision], cwd=project, check=True)
        environment = {**os.environ, "PYTHONPATH": str(project / "src")}
        return json.loads(subprocess.check_output([sys.executable, __file__, *folders, "--json"], env=environment))


def show(trials_by_folder, revision):
    models = {"drift model": drift_model}
    for term in fields(drift.Noise):
        models[f"... without {term.name}"] = partial(drift_model, noise=replace(drift.FITTED, **{term.name: 0}))
    models |= {"... without calibration loops": without_loops, "medians against the threshold": medians}
    earlier = rates_at(revision, list(trials_by_folder)) if revision else {}
    for folder, trials in trials_by_folder.items():
        found = {name: rates(model, trials) for name, model in models.items()}
        if revision:
            found[f"the model of {revision}"] = earlier[str(folder)]
        rows = [
            [name, f"{alarms} of {len(trials)}", *(f"{share:.0%}" for share in shares)]
            for name, (alarms, *shares) in found.items()
        ]
        print(table_text([str(folder), ">false alarms", ">same", *(f">{x:g}x found" for x in SLOWDOWNS)], rows))


def fit_powers(groups):
    """Show how much of the drift each mixture of the two loops leaves over. The least is the best."""
    rows = []
    for power in GEMM_POWERS:
        left_over = []
        with patch.dict(drift.POWERS, gemm=power, scalar=1 - power):
            for trials in groups:
                judgements = [judgement for pairs in trials for judgement in drift.judge(pairs, THRESHOLD)]
                errors = [abs(math.log(one.interval.ratio / one.machine_ratio)) for one in judgements]
                left_over.append(quantiles(errors, n=10)[-1])
        rows.append([f"{power:g}", f"{1 - power:.1g}", f"{fmean(left_over):.1%}"])
    print(table_text([">gemm", ">scalar", ">90th percentile of the error"], rows))


def fit_noise(groups):
    """List the constants that keep to the false-alarm rate, beginning with those that decide the most cases."""
    candidates, count = [], sum(map(len, groups))
    for values in product(*GRID.values()):
        model = partial(drift_model, noise=replace(drift.FITTED, **dict(zip(GRID, values, strict=True))))
        alarms, *shares = zip(*(rates(model, trials) for trials in groups), strict=True)
        if sum(alarms) <= FALSE_ALARM_RATE * count:
            candidates.append((fmean(map(fmean, shares)), sum(alarms), values))
    rows = [
        [*map(str, values), f"{alarms} of {count}", f"{right:.1%}"]
        for right, alarms, values in sorted(candidates, reverse=True)
    ]
    print(table_text([*(f">{name}" for name in GRID), ">false alarms", ">cases decided rightly"], rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--revision")
    parser.add_argument("--fit", action="store_true")
    parser.add_argument("--json", action="store_true", help="print only the drift model's own rates")
    given = parser.parse_args()
    trials_by_folder = {folder: comparisons(folder) for folder in given.folders}
    if given.json:
        print(json.dumps({str(folder): rates(drift_model, trials) for folder, trials in trials_by_folder.items()}))
    elif given.fit:
        fit_powers(list(trials_by_folder.values()))
        fit_noise(list(trials_by_folder.values()))
    else:
        show(trials_by_folder, given.revision)


if __name__ == "__main__":
    main()

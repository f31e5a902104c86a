"""Writing one machine's files under metrics/. Other machines' files are left alone."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from flopline import storage
from flopline.display.tables import spreadsheet_text
from flopline.errors import BadInput
from flopline.report.frame import timed_frame
from flopline.report.summary import HEADLINES, Numbers, summarise
from flopline.results.record import Result, read_results, write_results
from flopline.results.stored import merged

PLOT_COLUMNS = ["panel", "series", "x", "gflops", "gb_per_s", "microseconds", "speedup"]


def write(folder: Path, results: Sequence[Result], families: Sequence[str]) -> dict[str, Numbers]:
    """Replace the pipeline's results of one machine."""
    machine = results[0].machine
    for family in families:
        write_results(folder / "cases" / machine / f"{family}.jsonl", (r for r in results if r.family == family))
    return _derive(folder, machine)


def add(folder: Path, results: Sequence[Result]) -> None:
    """Bring in results from elsewhere. They get files of their own, which the pipeline leaves alone."""
    groups = defaultdict(list)
    for result in results:
        if not all(re.fullmatch(r"\w[\w.-]*", name) for name in (result.machine, result.family)):
            raise BadInput(f"'{result.machine}' and '{result.family}' are not names that Flopline gives")
        groups[result.machine, result.family].append(result)
    for (machine, family), own in groups.items():
        file = folder / "cases" / machine / f"{family}.merged.jsonl"
        write_results(file, merged([*(read_results(file) if file.exists() else []), *own]))
    for machine in {machine for machine, _ in groups}:
        _derive(folder, machine)


def _derive(folder: Path, machine: str) -> dict[str, Numbers]:
    results = merged([r for file in sorted((folder / "cases" / machine).glob("*.jsonl")) for r in read_results(file)])
    frame = timed_frame(results)
    for family in HEADLINES:
        plot = folder / "plots" / family / f"{machine}.csv"
        if len(frame) and len(rows := frame[frame.family == family]):
            storage.write_text(plot, _plot_table(rows).to_csv(index=False, float_format="%.5g", lineterminator="\n"))
        else:
            plot.unlink(missing_ok=True)
    summary = summarise(results)
    storage.write_json(folder / "summary" / f"{machine}.json", summary)
    return summary


def _plot_table(rows: pd.DataFrame) -> pd.DataFrame:
    panel = rows.sweep + rows.labels.map(lambda labels: f" ({labels})" if labels else "")
    series = rows.kernel
    for column in ("dtype", "variant", "threads"):
        varies = rows.groupby("sweep")[column].transform("nunique") > 1
        series = series.mask(varies, series + " " + rows[column])
    panel, series = panel.map(spreadsheet_text), series.map(spreadsheet_text)
    return rows.assign(panel=panel, series=series).sort_values(["panel", "series", "x"], kind="stable")[PLOT_COLUMNS]

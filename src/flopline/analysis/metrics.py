"""Writing one machine's files under metrics/. Other machines' files are left alone."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from flopline import storage
from flopline.analysis.frame import timed_frame
from flopline.analysis.summary import Numbers, summarise
from flopline.results import Result, write_results

PLOT_COLUMNS = ["panel", "series", "x", "gflops", "gb_per_s", "microseconds", "speedup"]


def write(folder: Path, results: Sequence[Result], families: Sequence[str]) -> dict[str, Numbers]:
    machine = results[0].machine
    frame = timed_frame(results)
    for family in families:
        write_results(folder / "cases" / machine / f"{family}.jsonl", (r for r in results if r.family == family))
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
    for column in ("dtype", "variant"):
        varies = rows.groupby("sweep")[column].transform("nunique") > 1
        series = series.mask(varies, series + " " + rows[column])
    # A sweep or a matrix can be given any name, and a spreadsheet would run one that starts like a formula.
    panel = panel.str.replace(r"^(?=[=+\-@\t\r])", "'", regex=True)
    return rows.assign(panel=panel, series=series).sort_values(["panel", "series", "x"], kind="stable")[PLOT_COLUMNS]

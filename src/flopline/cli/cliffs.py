"""`flopline cliffs`."""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from flopline.display import tables
from flopline.errors import BadInput
from flopline.families.gemm import sweeps
from flopline.planning.project import Project
from flopline.results import stored
from flopline.results.record import Result
from flopline.workloads.table import read_rows


def main(arguments: Namespace) -> int:
    given = arguments.source
    if given and Path(given).suffix.lower() in (".csv", ".tsv"):
        results = list(_published(Path(given)))
    else:
        results = stored.load(given, Project.around(Path.cwd()).root).results
    if not (curves := sweeps.gemm_curves(results)):
        raise BadInput(f"{given or 'the workspace'} holds no sweep: three gemm shapes or more that differ in one size")
    cliffs = sweeps.cliffs_of(curves)
    if arguments.json:
        about = [
            {"machine": curve.points[0][1].machine, "sweep": curve.sweep, "series": curve.series} for curve, _ in cliffs
        ]
        print(json.dumps([where | vars(cliff) for where, (_, cliff) in zip(about, cliffs, strict=True)]))
    else:
        print(tables.table_text(*sweeps.cliff_table(cliffs)), end="")
        print(f"{len(cliffs)} cliff(s) along {len(curves)} curve(s)")
    return 0


def _published(path: Path) -> Iterator[Result]:
    """Read other people's rates as results, for the analysis alone. They are never stored."""
    for row in read_rows(path, ("m", "k", "n", "tflops"), ("sweep", "gpu", "dtype")):
        m, k, n = map(row.whole, "mkn")
        if not (min(m, k, n) > 0 and 0 < row.number("tflops") < 1e9):
            raise row.refuse("sizes and rates must be above zero")
        yield Result(
            machine=row.cells.get("gpu", "unnamed"),
            device="cuda" if "gpu" in row.cells else "cpu",
            threads=1,
            family="gemm",
            kernel=row.cells.get("sweep", path.stem),
            status="ok",
            seconds=2 * m * k * n / row.number("tflops") / 1e12,
            flops=2 * m * k * n,
            bytes=0,
            labels=["not checked"],
            case={"dtype": row.cells.get("dtype"), "m": m, "k": k, "n": n},
            measured_at="",
            versions={},
            protocol={},
        )

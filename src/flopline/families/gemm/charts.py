"""The charts of gemm's sweeps, with their cliffs marked."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from flopline.display.charts import Chart, curves_spec, labels_of, rate_row, scale_for
from flopline.families.gemm.cliffs import Cliff
from flopline.families.gemm.sweeps import Curve


def sweep_charts(curves: Sequence[Curve], cliffs: Sequence[tuple[Curve, Cliff]]) -> Iterator[Chart]:
    marks = {(curve.sweep, curve.series, cliff.x): f"{cliff.cause}: {cliff.why}" for curve, cliff in cliffs}
    panels = defaultdict(list)
    for curve in curves:
        panels[curve.sweep].append(curve)
    with_cliffs = {curve.sweep for curve, _ in cliffs}
    for name, lines in sorted(panels.items(), key=lambda panel: panel[0] not in with_cliffs):
        rows = [
            {
                "x": x,
                "series": line.series,
                "cliff": marks.get((name, line.series, int(x))),
                **rate_row(r, r.flops),
            }
            for line in lines
            for x, r in line.points
        ]
        labels = labels_of([result for line in lines for _, result in line.points])
        yield Chart(f"gemm: {name}", labels, curves_spec(lines[0].axis, "GFLOP/s", scale_for(rows)), rows)

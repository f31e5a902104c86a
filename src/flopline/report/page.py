"""Putting the page together."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from itertools import chain
from pathlib import Path

import altair
import jinja2

from flopline import __version__, storage
from flopline.display import tables
from flopline.families.gemm import sweeps
from flopline.families.gemm.cliffs import Cliff
from flopline.families.sparse import pruning
from flopline.report import across, charts, rows
from flopline.report.charts import Chart
from flopline.report.findings import findings
from flopline.results.record import Result

HERE = Path(__file__).parent
MAX_CHARTS = 24  # of a section
MAX_TABLE_ROWS = 500  # of the tables other than that of every result
OPEN_FAILURES = 10

Table = tuple[Sequence[str], Sequence[Sequence[str]]]


@dataclass
class Section:
    name: str
    title: str
    about: str
    all_charts: list[Chart]
    tables: dict[str, Table] = field(default_factory=dict)


def render(results: Sequence[Result], repository: Path | None = None) -> str:
    by_place = defaultdict(list)
    for result in results:
        by_place[result.place].append(result)
    curves, networks = sweeps.gemm_curves(results), pruning.by_network(results)
    cliffs = sweeps.cliffs_of(curves)
    every = _sections(results, by_place, curves, cliffs, networks, repository)
    sections = [section for section in every if section.all_charts or section.tables]
    found = {
        place: findings(
            own,
            [pair for pair in cliffs if pair[0].points[0][1].place == place],
            [n for n in networks if n.place == place],
        )
        for place, own in by_place.items()
    }
    data = {
        "charts": {s.name: [{"spec": c.spec, "rows": c.rows} for c in s.all_charts[:MAX_CHARTS]] for s in sections},
        "columns": rows.COLUMNS,
        "rows": rows.table_rows(results),
    }
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(_file("page.html"))
    not_run = Counter((r.status, r.family, r.kernel, r.reason) for r in results if r.status != "ok" and not r.failed)
    return template.render(
        version=__version__,
        count=len(results),
        dates=sorted({min(r.measured_at for r in results)[:10], max(r.measured_at for r in results)[:10]}),
        findings=found,
        failures=[(result, tables.failure_text(result)) for result in results if result.failed],
        not_run=not_run,
        sections=sections,
        setups={place: _setup(own) for place, own in by_place.items()},
        labels={label for result in results for label in result.labels},
        limits={"charts": MAX_CHARTS, "rows": MAX_TABLE_ROWS, "failures": OPEN_FAILURES},
        style=_file("page.css"),
        script=_file("page.js"),
        library=_vega(),
        # No text in the data can then end the script element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _sections(
    results: Sequence[Result],
    by_place: dict[str, list[Result]],
    curves: Sequence[sweeps.Curve],
    cliffs: Sequence[tuple[sweeps.Curve, Cliff]],
    networks: Sequence[pruning.Pruned],
    repository: Path | None,
) -> Iterable[Section]:
    several, shapes = len(by_place) > 1, pruning.by_shape(results)
    yield Section(
        "roofline",
        "Roofline",
        "Each point is a case and a kernel. The lines are the most that the machine delivered; a point below the "
        "sloping ones is held back by moving data, and one far below all of them by the kernel or by call overhead.",
        [chart for place, own in by_place.items() for chart in charts.roofline(place, own)],
    )
    yield Section(
        "sweeps",
        "Throughput along each sweep",
        "Bars span the slowest and the fastest round. A red triangle marks a drop that exceeds the noise.",
        [*charts.sweeps(curves, cliffs), *charts.other_sweeps(results, several)],
        {"Cliffs, worst first": sweeps.cliff_table(cliffs)} if cliffs else {},
    )
    several_layers = [row for row in networks if row.layers > 1]
    yield Section(
        "pruning",
        "When pruning pays",
        "Above the dashed line, the sparse kernel beats the dense one on the same matrix. A break-even is the lowest "
        "measured sparsity from which it stays ahead. Bars span the rounds, in each of which the two took turns.",
        list(chain(charts.pruning(several_layers, several), charts.pruning(shapes, several))),
        {
            "Speed-up over dense, with the layers' times added up": pruning.network_table(networks),
            "The sparsity from which each kernel beats dense": pruning.shape_table(shapes),
        }
        if shapes
        else {},
    )
    yield Section(
        "fp8",
        "FP8: speed beside error",
        "The error is the relative Frobenius distance from the exact product of the unquantised operands.",
        [chart for place, own in by_place.items() for chart in charts.fp8(place, own)],
    )
    yield Section(
        "machines",
        "Machines side by side",
        "Only the cases that every machine ran are counted. Bars span the slowest and the fastest rounds.",
        list(charts.machines(across.side_by_side(by_place) if several else [])),
    )
    yield Section(
        "history",
        "History",
        "A score is a family's typical rate, corrected for the machine's drift. It also moves when the cases change; "
        "`flopline compare` says whether a change is real.",
        list(charts.history(across.history(repository) if repository else [])),
    )


def _setup(results: Sequence[Result]) -> dict[str, str]:
    facts: dict[str, dict[str, None]] = defaultdict(dict)
    for result in {repr((r.versions, r.protocol)): r for r in results}.values():
        for name, value in result.setup().items():
            facts[name][str(value)] = None
    return {name: ", ".join(list(values)[:8]) for name, values in facts.items()}


def _file(name: str) -> str:
    return (HERE / name).read_text(encoding="utf-8")


def _vega() -> str:
    """Vega, Vega-Lite and Vega-Embed as one script. Bundling them takes a second, so it is kept."""
    version = "_".join(altair.SCHEMA_VERSION.split(".")[:2])
    kept = storage.cache_folder() / "report" / f"vega-{version}-{metadata.version('vl-convert-python')}.js"
    if not kept.exists():
        import vl_convert

        usable = [f"v{name.replace('.', '_')}" for name in vl_convert.get_vegalite_versions()]
        bundle = vl_convert.javascript_bundle(vl_version=version if version in usable else usable[-1])  # type: ignore[call-arg]
        storage.write_text(kept, bundle.replace("</script", "<\\/script"))
    return kept.read_text(encoding="utf-8")

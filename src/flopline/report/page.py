"""Putting the report's page together."""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

import altair
import jinja2

from flopline import __version__, storage
from flopline.display.findings import Findings, Section
from flopline.report import across, charts, rows, terminal
from flopline.report.by_family import findings_by_family
from flopline.results.record import Result

HERE = Path(__file__).parent
MAX_CHARTS = 24  # A section shows at most this many charts.
MAX_TABLE_ROWS = 500  # This limits every table but that of all results.
OPEN_FAILURES = 10  # A longer list of failures starts folded.


def render(results: Sequence[Result], repository: Path | None = None) -> str:
    by_place = defaultdict(list)
    for result in results:
        by_place[result.place].append(result)
    families = findings_by_family(results)
    sections = [section for section in _sections(families, by_place, repository) if section.charts or section.tables]
    found = {place: [finding for family in families for finding in family.statements(place)] for place in by_place}
    data = {
        "charts": {s.name: [{"spec": c.spec, "rows": c.rows} for c in s.charts[:MAX_CHARTS]] for s in sections},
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
        failures=[(result, terminal.failure_text(result)) for result in results if result.failed],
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
    families: Sequence[Findings], by_place: Mapping[str, Sequence[Result]], repository: Path | None
) -> list[Section]:
    several_places = len(by_place) > 1
    of_families: dict[str, Section] = {}
    for section in (section for family in families for section in family.sections(several_places)):
        if earlier := of_families.get(section.name):
            earlier.charts += section.charts
            earlier.tables |= section.tables
        else:
            of_families[section.name] = section
    roofline = Section(
        "roofline",
        "Roofline",
        "Each point is a case and a kernel. The lines are the most that the machine delivered; a point below the "
        "sloping ones is held back by moving data, and one far below all of them by the kernel or by call overhead.",
        [chart for place, own in by_place.items() for chart in charts.roofline(place, own)],
    )
    machines = Section(
        "machines",
        "Machines side by side",
        "Only the cases that every machine ran are counted. Bars span the slowest and the fastest rounds.",
        list(charts.machines(across.side_by_side(by_place) if several_places else [])),
    )
    history = Section(
        "history",
        "History",
        "A score is a family's typical rate, corrected for the machine's drift. It also moves when the cases change; "
        "`flopline compare` says whether a change is real.",
        list(charts.history(across.history(repository) if repository else [])),
    )
    return [roofline, *of_families.values(), machines, history]


def _setup(results: Sequence[Result]) -> dict[str, str]:
    facts: dict[str, dict[str, None]] = defaultdict(dict)
    for result in {repr((r.versions, r.protocol)): r for r in results}.values():
        for name, value in result.setup().items():
            facts[name][str(value)] = None
    return {name: ", ".join(list(values)[:8]) for name, values in facts.items()}


def _file(name: str) -> str:
    return (HERE / name).read_text(encoding="utf-8")


def _vega() -> str:
    """Return Vega, Vega-Lite and Vega-Embed as one script. Bundling them takes a second, so it is cached."""
    version = "_".join(altair.SCHEMA_VERSION.split(".")[:2])
    kept = storage.cache_folder() / "report" / f"vega-{version}-{metadata.version('vl-convert-python')}.js"
    if not kept.exists():
        import vl_convert

        usable = [f"v{name.replace('.', '_')}" for name in vl_convert.get_vegalite_versions()]
        bundle = vl_convert.javascript_bundle(vl_version=version if version in usable else usable[-1])  # type: ignore[call-arg]
        storage.write_text(kept, bundle.replace("</script", "<\\/script"))
    return kept.read_text(encoding="utf-8")

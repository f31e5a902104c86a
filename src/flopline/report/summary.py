"""The few numbers that `dvc metrics diff` shows."""

from collections.abc import Sequence
from typing import Any

from flopline.report.by_family import findings_by_family
from flopline.results import drift
from flopline.results.record import Result


def summarise(results: Sequence[Result]) -> dict[str, dict[str, Any]]:
    """Return each family's numbers. No key has a dot and no value is null, because DVC mishandles both."""
    summary = {}
    for family in findings_by_family(results):
        if family.timed:
            numbers = {"score": drift.score(family.results), **family.headlines()}
            shown = {_key(name): _readable(value) for name, value in numbers.items() if value is not None}
            summary[_key(family.family)] = shown
    failed = sum(result.failed for result in results)
    ok = sum(result.status == "ok" and not result.failed for result in results)
    summary["results"] = {"ok": ok, "failed": failed, "not_run": len(results) - ok - failed}
    return summary


def _key(name: str) -> str:
    # A bar would break DVC's Markdown tables.
    return name.replace(".", "_").replace("|", "_")


def _readable(value: Any) -> Any:
    return value if isinstance(value, str) else float(f"{value:.3g}")

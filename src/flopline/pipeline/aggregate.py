"""The aggregate stage: write metrics/, show the outcome, and fail the run if a result failed."""

import shutil
import sys

from flopline import storage
from flopline.errors import BadInput
from flopline.pipeline import stamps
from flopline.plan.project import PACKAGE, Project


def run(project: Project) -> int:
    def state() -> str:
        files = [*project.raw("*").parent.glob("*.jsonl"), *project.metrics.rglob("*.*")]
        code = [*(PACKAGE / "analysis").glob("*.py"), PACKAGE / "results.py"]
        return storage.digest([stamps.contents(files + code), shutil.get_terminal_size().columns])

    stamp = stamps.read(project.stamp("aggregate"))
    if stamp.get("state") != state():
        text, failed = _aggregate(project)
        stamp = {"state": state(), "text": text, "failed": failed}
        storage.write_json(project.stamp("aggregate"), stamp)
    sys.stdout.write(stamp["text"])
    return 1 if stamp["failed"] else 0


def _aggregate(project: Project) -> tuple[str, bool]:
    from flopline.analysis import metrics, tables
    from flopline.families import FAMILIES
    from flopline.results import read_results

    results = [result for family in FAMILIES for result in read_results(project.raw(family))]
    if not results:
        raise BadInput("only: the pattern in params.yaml matches no case; `flopline run family=F --list` shows names")
    summary = metrics.write(project.metrics, results, FAMILIES)
    failed = any(result.failed for result in results)
    text = tables.summary_text(results, summary) + tables.trouble_text(results)
    text += f"Every result is in metrics/cases/{results[0].machine}/.\n"
    return text + ("`flopline retry` measures only the failures again.\n" if failed else ""), failed

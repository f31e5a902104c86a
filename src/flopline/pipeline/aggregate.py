"""The aggregate stage: write metrics/ and show the outcome. The report stage then fails the run if a result failed."""

import shutil
import sys

from flopline import storage
from flopline.errors import BadInput
from flopline.pipeline import stamps
from flopline.planning.project import Project
from flopline.sources import PACKAGE


def run(project: Project) -> int:
    def state() -> str:
        files = [*project.raw("*").parent.glob("*.jsonl"), *project.metrics.rglob("*.*")]
        code = list(PACKAGE.rglob("*.py"))
        return storage.digest([stamps.contents(files + code), shutil.get_terminal_size().columns])

    stamp = stamps.read(project.stamp("aggregate"))
    if stamp.get("state") != state():
        text, failures = _aggregate(project)
        stamp = {"state": state(), "text": text, "failures": failures}
        storage.write_cached(project.stamp("aggregate"), stamp)
    sys.stdout.write(stamp["text"])
    storage.write_text(project.outcome, stamp["failures"] or "\n")  # DVC warns of an empty file.
    return 0


def _aggregate(project: Project) -> tuple[str, str]:
    """Write metrics/, and return the summary and the failures as text."""
    from flopline.api.folders import locked
    from flopline.pipeline.stage_plans import bench_stages
    from flopline.report import metrics, terminal
    from flopline.results.record import read_results

    results = [result for stage in bench_stages(project) for result in read_results(project.raw(stage))]
    if not results:
        raise BadInput("only: the pattern in params.yaml matches no case; `flopline run family=F --list` shows names")
    with locked(project.metrics):
        summary = metrics.write(project.metrics, results)
    text = terminal.with_trouble(results, terminal.summary_text(results, summary))
    text += f"Every result is in metrics/cases/{results[0].machine}/.\n"
    return text, terminal.failures_text(results)

"""The last stage: write the report, name it, and fail the run if a result failed."""

import sys

from flopline import storage
from flopline.pipeline import stamps
from flopline.planning.project import Project
from flopline.sources import PACKAGE


def run(project: Project) -> int:
    def state() -> str:
        code = [*PACKAGE.rglob("*.py"), *(PACKAGE / "report" / "web").glob("*.*")]
        return storage.digest(stamps.contents([*project.metrics.rglob("*.json*"), *code, project.report]))

    if stamps.read(project.stamp("report")).get("state") != state():
        from flopline.report import page
        from flopline.results import stored

        storage.write_text(project.report, page.render(stored.load(None, project.root).results, project.root))
        storage.write_cached(project.stamp("report"), {"state": state()})
    failures = project.outcome.read_text(encoding="utf-8").lstrip("\n")
    if failures:
        sys.stdout.write(f"{failures}`flopline retry` measures only the failures again.\n")
    print(f"The report is {project.report.relative_to(project.root)}")
    return 1 if failures else 0

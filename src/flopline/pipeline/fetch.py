"""The fetch stage."""

from flopline import storage
from flopline.datasets.fetch import fetch
from flopline.plan import plans
from flopline.plan.project import Project


def run(project: Project) -> int:
    plan = plans.load(plans.FetchPlan, project.plan("fetch"))
    if plan.selection:
        fetch(plan.source, plan.selection, project.data)
    else:
        storage.write_text(project.data / "README", "Nothing was fetched, as sparse.matrices is set.\n")
    return 0

"""The fetch stage."""

from flopline import storage
from flopline.families.sparse.datasets.fetch import fetch
from flopline.planning import planner as plans
from flopline.planning.project import Project


def run(project: Project) -> int:
    plan = plans.load(plans.FetchPlan, project.plan("fetch"))
    if plan.selection:
        fetch(plan.source, plan.selection, project.data)
    else:
        storage.write_text(project.data / "README", "Nothing was fetched, as sparse.matrices is set.\n")
    return 0

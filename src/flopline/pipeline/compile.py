"""The compile stage. Models are built in the user's cache, so adding a case compiles only that one."""

import shutil

from flopline import storage
from flopline.measure.compiling import compile_models
from flopline.measure.processes import Server, worker_environment
from flopline.plan import plans
from flopline.plan.project import Project
from flopline.plan.stages import COMPILED_FAMILIES


def run(project: Project) -> int:
    planned = plans.load(dict[str, plans.BenchPlan], project.plan("compile"))
    for family in COMPILED_FAMILIES:
        models = []
        if plan := planned.get(family):
            with Server(worker_environment(plan.job.threads)) as server:
                models = compile_models(plan.job, plan.cases(project.data), server)
        with storage.new_folder(project.models(family)) as folder:
            for model in models:
                shutil.copytree(model, folder / model.name)
            storage.write_json(folder / "models.json", [model.name for model in models])
    return 0

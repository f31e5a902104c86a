"""The compile stage. Models are built in the user's cache, so adding a case compiles only that one."""

import shutil

from flopline import storage
from flopline.engine.compiling import compile_models
from flopline.engine.processes import Server, worker_environment
from flopline.pipeline.stage_plans import COMPILED_FAMILIES
from flopline.planning import planner as plans
from flopline.planning.project import Project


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

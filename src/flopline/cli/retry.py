"""`flopline retry`."""

import os
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from flopline import console
from flopline.errors import BadInput
from flopline.families import FAMILIES
from flopline.pipeline import plan
from flopline.pipeline.bench import kept_results
from flopline.pipeline.status import stale_stages
from flopline.planning.project import Project
from flopline.results.record import read_results, write_results


def main(arguments: Namespace) -> int:
    project = Project.around(Path.cwd())
    if not project.is_pipeline:
        raise BadInput("this folder is not in a benchmark repository; for a run's folder, use `flopline run --retry`")
    stale = stale_stages(project)
    plan.run(project)
    stages: list[str] = []
    for family in FAMILIES:
        # A family whose plan has changed is measured whole by the `dvc repro` at the end.
        results = [] if stale[f"bench@{family}"] else read_results(project.raw(family))
        if any(result.worth_retrying for result in results):
            write_results(kept_results(project, family), (r for r in results if not r.worth_retrying))
            if any((r.reason or "").startswith("compiling:") and r.worth_retrying for r in results):
                stages.insert(0, "compile")
            stages.append(f"bench@{family}")
    if not stages:
        console.say("No stored result has failed.")
    commands = [["--force", "--single-item", stage] for stage in dict.fromkeys(stages)] + [[]]
    # The stages call `python`, which must be this one.
    environment = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}",
    }
    for command in commands:
        if subprocess.run(
            [sys.executable, "-m", "dvc", "repro", *command], cwd=project.root, env=environment
        ).returncode:
            return 1
    return 0

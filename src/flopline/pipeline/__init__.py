"""The DVC stages. Each is a module with a `run(project, *arguments)` that returns an exit status."""

import os
import sys
from importlib import import_module
from pathlib import Path

from flopline.engine.lifetime import die_with_parent
from flopline.errors import exit_status
from flopline.planning.project import Project


def run_stage(name: str) -> int:
    if "DVC_STAGE" in os.environ:
        # Otherwise a stage survives a killed DVC, overlaps the rerun and overwrites its result.
        die_with_parent()
    return exit_status(lambda: import_module(f"{__name__}.{name}").run(Project(Path.cwd()), *sys.argv[1:]))

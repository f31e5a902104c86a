"""What sets the two sides of `ab` apart: a kernel, a revision, a Python or variables."""

import json
import os
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from flopline import git
from flopline.engine.job import Python, Workspace
from flopline.errors import BadInput
from flopline.operations.family import Kernel
from flopline.planning.project import Project
from flopline.sources import LIBRARIES, PACKAGE, Sources

PROBE = """
import json, platform
from importlib import metadata
found = {d.name.lower(): d.version for d in reversed(list(metadata.distributions())) if d.name}
print(json.dumps({**found, "python": platform.python_version()}))
"""


@dataclass(frozen=True)
class SideRequest:
    """One side as the user described it."""

    name: str  # This is "base" or "new".
    kernel: str | Kernel | None = None  # A name, a callable from Python, or None for the configured kernels.
    revision: str | None = None
    python: str | None = None
    variables: Sequence[str] = ()


@dataclass(frozen=True)
class Side:
    """One side, ready to start workers."""

    request: SideRequest
    workspace: Workspace
    sources: Sources  # Its kernels are found here.
    versions: dict[str, str]  # The versions that differ from this process's, because it has another Python.
    commit: str | None = None  # This is set if its kernels come from a revision.

    @property
    def title(self) -> str:
        request = self.request
        revision = f"revision {request.revision}" if request.revision else None
        return ", ".join(filter(None, [revision, request.python, *request.variables]))


@contextmanager
def set_up(requests: Sequence[SideRequest], project: Project) -> Iterator[list[Side]]:
    """Check out or link whatever the sides need, in a temporary folder that lasts as long as the block."""
    with tempfile.TemporaryDirectory(prefix="flopline-ab-") as scratch:
        yield [_side(request, project, Path(scratch).resolve()) for request in requests]


def _side(request: SideRequest, project: Project, scratch: Path) -> Side:
    flag, variables = f"--{request.name}", []
    for variable in request.variables:
        name, equals, value = variable.partition("=")
        if not (name.isidentifier() and equals):
            raise BadInput(f"{flag}-env {variable}: write NAME=VALUE, or NAME= to unset it")
        variables.append((name, value))
    sources = Sources(project.kernel_folders)
    if request.revision:
        sources = Sources(*_aside(project, scratch / request.name, f"{flag}-rev", request.revision))
    python, versions = _interpreter(request.python, scratch, f"{flag}-python") if request.python else (None, {})
    workspace = Workspace(
        folders=tuple(project.kernel_folders),
        python=python,
        variables=tuple(variables),
        revision_folders=sources.folders if sources.working_tree else (),
        working_tree=str(sources.working_tree) if sources.working_tree else None,
    )
    commit = git.commit(sources.working_tree, request.revision) if sources.working_tree and request.revision else None
    return Side(request, workspace, sources, versions, commit)


def _aside(project: Project, target: Path, flag: str, revision: str) -> tuple[list[str], Path]:
    """Check a revision out into `target`, and return its folders of modules and the working tree."""
    tree = git.top(Path.cwd())
    if not tree:
        raise BadInput(f"{flag} {revision}: this folder is not in a Git repository")
    commit = git.commit(tree, revision)
    if not commit:
        raise BadInput(f"{flag} {revision}: there is no such revision; a shallow clone needs `git fetch` first")
    git.check_out_aside(tree, commit, target)
    # Every place in the working tree that modules come from is replaced by the revision's.
    places = [Path(place).resolve() for place in [*project.kernel_folders, *sys.path, str(project.root / "src")]]
    inside = (target / place.relative_to(tree) for place in places if place.is_relative_to(tree))
    return list(dict.fromkeys(str(place) for place in inside if place.is_dir())), tree


def _interpreter(given: str, scratch: Path, flag: str) -> tuple[Python, dict[str, str]]:
    path = Path(given).expanduser()
    found = shutil.which(path / "bin/python" if path.is_dir() else path if os.sep in given else given)
    if not found:
        raise BadInput(f"{flag} {given}: there is no such Python; give its path or its environment's folder")
    executable = str(Path(found).absolute())
    probed = subprocess.run([executable, "-P", "-c", PROBE], capture_output=True, text=True, errors="replace")
    if probed.returncode or not probed.stdout.rstrip().endswith("}"):
        raise BadInput(f"{flag} {given}: this is not a working Python 3.11 or later")
    theirs = json.loads(probed.stdout.splitlines()[-1])
    if "torch" not in theirs:
        raise BadInput(f"{flag} {given}: torch is not installed there")
    # It runs this Flopline, and borrows any library that it lacks, if the two Pythons are alike enough.
    link = scratch / "package"
    if not link.exists():
        link.mkdir()
        (link / "flopline").symlink_to(PACKAGE)
    alike = theirs["python"].split(".")[:2] == [str(part) for part in sys.version_info[:2]]
    versions = {name: theirs[name] for name in ("python", *LIBRARIES) if name in theirs}
    return Python(executable, (str(link),), tuple(site.getsitepackages()) if alike else ()), versions

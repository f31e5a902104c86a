"""What sets the two sides of `ab` apart: a kernel, a revision, a Python, variables or options."""

import json
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flopline.engine.workspace import Python, Workspace
from flopline.errors import BadInput
from flopline.operations.family import Kernel, as_override
from flopline.planning.building import Builder, working_tree
from flopline.planning.project import Project
from flopline.sources import LIBRARIES, PACKAGE, Sources
from flopline.sources.revision import Revision
from flopline.system import git, storage, termination

PROBE = """
import json, platform
from importlib import metadata
found = {d.name.lower(): d.version for d in reversed(list(metadata.distributions())) if d.name}
print(json.dumps({**found, "python": platform.python_version()}))
"""


# The variables that name the folders in which extensions and compiled kernels are kept between processes.
CACHE_VARIABLES = (
    "TORCH_EXTENSIONS_DIR",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "CUPY_CACHE_DIR",
)


@dataclass(frozen=True)
class SideRequest:
    """One side as the user described it."""

    name: str  # This is "base" or "new".
    kernel: str | Kernel | None = None  # A name, a callable from Python, or None for the configured kernels.
    revision: str | None = None
    python: str | None = None
    variables: Sequence[str] = ()
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Side:
    """One side, ready to start workers."""

    request: SideRequest
    workspace: Workspace
    sources: Sources  # Its kernels are found here.
    versions: dict[str, str]  # The versions that differ from this process's, because it has another Python.

    @property
    def tree_name(self) -> str:
        return f"revision {self.request.revision}" if self.request.revision else "the working tree"

    @property
    def title(self) -> str:
        request = self.request
        options = [f"{name}={as_override(value)}" for name, value in request.options.items()]
        return ", ".join(
            filter(None, [request.revision and self.tree_name, request.python, *request.variables, *options])
        )

    def digest_of_files(self, patterns: Sequence[str]) -> str:
        """Hash this side's files that the patterns of `sources` name. A revision may have none of them yet."""
        try:
            return self.sources.patterns_digest(Path(self.sources.folders[-1]), patterns)
        except BadInput:
            return ""


def builder_for(sides: Sequence[Side], command: str | None) -> Builder:
    trees = {side.workspace.tree: side.tree_name for side in sides if side.workspace.tree}
    return Builder(trees, command, has_revision=any(side.workspace.revision for side in sides))


@contextmanager
def set_up(requests: Sequence[SideRequest], project: Project) -> Iterator[list[Side]]:
    """Check out or link whatever the sides need, in a temporary folder that lasts as long as the block."""
    with termination.after_cleanup(), storage.temporary_folder("ab") as scratch:
        yield [_side(request, project, scratch) for request in requests]


def _side(request: SideRequest, project: Project, scratch: Path) -> Side:
    flag, variables = f"--{request.name}", {}
    for variable in request.variables:
        name, equals, value = variable.partition("=")
        if not (name.isidentifier() and equals):
            raise BadInput(f"{flag}-env {variable}: write NAME=VALUE, or NAME= to unset it")
        variables[name] = value
    revision = _check_out(request.revision, scratch / request.name, f"{flag}-rev") if request.revision else None
    python, versions = _interpreter(request.python, scratch, f"{flag}-python") if request.python else (None, {})
    # A side that is the plain working tree keeps the user's caches, which then serve no other side.
    caches = [name for name in CACHE_VARIABLES if name not in variables] if revision or python or variables else []
    workspace = Workspace(
        folders=tuple(project.kernel_folders),
        python=python,
        variables=tuple(variables.items()),
        revision=revision,
        cache_variables=tuple((name, str(scratch / f"{request.name}-caches" / name)) for name in caches),
        tree=revision.tree if revision else working_tree(project.root),
    )
    return Side(request, workspace, Sources(project.kernel_folders, revision), versions)


def commit_named(name: str, flag: str) -> tuple[Path, str]:
    """Return the root of the working tree, and the commit that a flag names."""
    tree = git.top(Path.cwd())
    if not tree:
        raise BadInput(f"{flag} {name}: this folder is not in a Git repository")
    commit = git.commit(tree, name)
    if not commit:
        raise BadInput(f"{flag} {name}: there is no such revision; a shallow clone needs `git fetch` first")
    return tree, commit


def _check_out(name: str, target: Path, flag: str) -> Revision:
    tree, commit = commit_named(name, flag)
    git.check_out_aside(tree, commit, target)
    return Revision(commit, target, tree.resolve())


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

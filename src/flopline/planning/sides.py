"""What sets the two sides of `flopline ab` apart: a kernel, a revision, a Python or variables."""

import json
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flopline import git
from flopline.engine.job import Job, Kernel
from flopline.engine.processes import Python, worker_environment
from flopline.errors import BadInput
from flopline.planning import environment as fingerprint
from flopline.planning.project import PACKAGE, Project
from flopline.planning.sources import MissingKernel, Sources

PROBE = """
import json, platform
from importlib import metadata
found = {d.name.lower(): d.version for d in reversed(list(metadata.distributions())) if d.name}
print(json.dumps({**found, "python": platform.python_version()}))
"""


@dataclass(frozen=True)
class Setup:
    """One side, ready to start workers."""

    title: str
    sources: Sources
    python: Python | None
    versions: dict[str, str]
    variables: tuple[tuple[str, str], ...]
    in_place_of: Path | None  # the working tree, if the code comes from a revision

    def environment(self, threads: int) -> dict[str, str]:
        given = dict(self.variables)
        merged = {**worker_environment(threads), **given}
        return {name: value for name, value in merged.items() if given.get(name) != ""}

    def kernel(self, family: str, name: str) -> Kernel:
        kernel = self.sources.kernel(family, name)
        file = self.sources.file_of(kernel)
        installed = "site-packages" in file.parts or file.is_relative_to(PACKAGE)
        if self.in_place_of and file.is_relative_to(self.in_place_of) and not installed:
            raise MissingKernel(f"{family}.kernels: '{name}' is only in the working tree, not in {self.title}")
        return kernel

    def job(self, job: Job, kernel: Kernel) -> Job:
        return replace(job, kernels=(kernel,), versions={**job.versions, **self.versions})


def set_up(
    project: Project, scratch: Path, side: str, revision: str | None, python: str | None, variables: Sequence[str]
) -> Setup:
    """`side` is base or new. What it checks out or links goes below `scratch`."""
    for variable in variables:
        if not variable.partition("=")[0].isidentifier() or "=" not in variable:
            raise BadInput(f"--{side}-env {variable}: write NAME=VALUE, or NAME= to unset it")
    folders, tree = project.kernel_folders, None
    if revision:
        folders, tree = _aside(project, scratch / side, f"--{side}-rev", revision)
    interpreter, versions = _interpreter(python, scratch, f"--{side}-python") if python else (None, {})
    words = [f"revision {revision}" if revision else "", python or "", *variables]
    pairs = tuple((name, value) for name, _, value in (variable.partition("=") for variable in variables))
    return Setup(", ".join(filter(None, words)), Sources(folders), interpreter, versions, pairs, tree)


def _aside(project: Project, target: Path, flag: str, revision: str) -> tuple[list[str], Path]:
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
    versions = {name: theirs[name] for name in ("python", *fingerprint.LIBRARIES) if name in theirs}
    return Python(executable, (str(link),), tuple(site.getsitepackages()) if alike else ()), versions

"""`flopline init`."""

import shutil
from argparse import Namespace
from pathlib import Path

from flopline import console, git
from flopline.errors import BadInput
from flopline.planning.project import TEMPLATE

FILES = ("dvc.yaml", "params.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore")
# For a folder whose own .gitignore must stay as it is.
IGNORES = {
    "build/.gitignore": "*\n!.gitignore\n",
    "results/.gitignore": "*\n!.gitignore\n",
    "stages/.gitignore": "__pycache__/\n",
}


def main(arguments: Namespace) -> int:
    folder: Path = arguments.folder.expanduser()
    found = [*TEMPLATE.glob("conf/**/*.*"), *TEMPLATE.glob("stages/*.py"), *(TEMPLATE / name for name in FILES)]
    wanted = {str(file.relative_to(TEMPLATE)): file.read_bytes() for file in sorted(found)}
    differing = [name for name, content in wanted.items() if _differs(folder / name, content)]
    if ".gitignore" in differing and b"/build/" not in (folder / ".gitignore").read_bytes():
        wanted |= {name: text.encode() for name, text in IGNORES.items()}
    _refuse_obstacles(folder, list(wanted), differing)
    missing = {name: content for name, content in wanted.items() if not (folder / name).exists()}
    for name, content in missing.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    if not git.top(folder) or git.ignores(folder, "dvc.yaml"):  # DVC refuses a pipeline that Git ignores
        git.run(folder, "init", "--quiet")
    console.say(
        f"Wrote {len(missing)} file(s) to {folder}." + f" Kept as they were: {', '.join(differing)}." * bool(differing)
    )
    console.say("With this environment active, run `dvc repro` there. params.yaml says what is measured.")
    return 0


def _differs(file: Path, content: bytes) -> bool:
    return file.is_file() and file.read_bytes() != content


def _refuse_obstacles(folder: Path, names: list[str], differing: list[str]) -> None:
    """Before anything is written."""
    if not shutil.which("git"):
        raise BadInput("Git is not installed, and DVC needs it")
    for path in (folder / name for name in names):
        in_the_way = [above for above in path.parents if above.exists() and not above.is_dir()]
        if in_the_way or path.is_dir() or (path.is_symlink() and not path.exists()):
            raise BadInput(f"{(in_the_way or [path])[0]} is in the way; move it, or choose another folder")
    if "dvc.yaml" in differing and b"stages/plan.py" not in (folder / "dvc.yaml").read_bytes():
        raise BadInput(
            f"{folder} has a pipeline of its own in dvc.yaml; choose a folder below it, such as {folder / 'bench'}"
        )

"""Running a user's build command before anything is measured."""

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import psutil

from flopline import console, git, storage
from flopline.errors import BadInput

LOCK = ".flopline-build.lock"
LOG_LINES = 20  # This many of a failed build's last lines are shown.


class BuildFailed(BadInput):
    def __init__(self, message: str, tree: Path) -> None:
        super().__init__(message)
        self.tree = tree


def working_tree(folder: Path) -> Path:
    """Return the root of the Git working tree around a folder, or else the folder itself."""
    return (git.top(folder) or folder).resolve()


@dataclass
class Builder:
    trees: Mapping[Path, str]  # The roots of the trees that will be measured, each with its name for messages.
    command: str | None = None  # If this is given, it replaces each family's own `build`.
    has_revision: bool = False  # Whether one of the trees is a revision's.
    commands_run: list[str] = field(default_factory=list)

    @classmethod
    def of_working_tree(cls, folder: Path) -> "Builder":
        return cls({working_tree(folder): "the working tree"})

    def build(self, familys_command: str | None) -> str | None:
        """Run the command that applies in every tree, unless it has run already, and return it."""
        command = self.command or familys_command
        if command and command not in self.commands_run:
            self.commands_run.append(command)
            for tree, name in self.trees.items():
                _build(command, tree, name)
        return command


def _build(command: str, tree: Path, name: str) -> None:
    console.say(f"Building {name}: {command}")
    log = storage.cache_folder() / "builds" / f"{storage.digest(str(tree))}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    # The jobs of a cluster may all build in one tree, each with a cache of its own.
    with storage.lock(tree / LOCK), log.open("w+", encoding="utf-8", errors="replace") as output:
        if status := _run(command, tree, output):
            output.seek(0)
            for line in output.read().splitlines()[-LOG_LINES:]:
                console.say(f"  {line}")
            message = f"`{command}` failed in {name} with status {status}; its whole log is {log}"
            raise BuildFailed(message, tree)
        log.unlink(missing_ok=True)


def _run(command: str, tree: Path, output: IO[str]) -> int:
    # The shell first waits for a line, so that an interruption during its start leaves no build running.
    held = f"read -r _ || exit; {command}"
    process = subprocess.Popen(held, shell=True, cwd=tree, stdin=subprocess.PIPE, stdout=output, stderr=output)
    try:
        process.communicate(b"\n")
        return process.returncode
    except BaseException:
        # The shell's children would otherwise go on writing into a checkout that is about to be removed.
        with suppress(psutil.Error):
            shell = psutil.Process(process.pid)
            for member in [shell, *shell.children(recursive=True)]:
                with suppress(psutil.Error):
                    member.kill()
        process.wait()
        raise

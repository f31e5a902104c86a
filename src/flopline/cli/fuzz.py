"""`flopline fuzz`."""

import json
import re
import shlex
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from flopline.api import fuzzing
from flopline.cli.output import end
from flopline.config.tasks import make_tasks
from flopline.engine.fuzzing.record import Finding, Tried
from flopline.errors import BadInput
from flopline.findings.formats import printable
from flopline.operations.family import as_argument
from flopline.planning.project import Project
from flopline.results import gate

# The command that shows a finding again has its own values for these keys, in any section.
REPLACED = re.compile(r"(\w+\.)?(cases|kernels|only|shard|dtype)=")


def main(arguments: Namespace) -> int:
    seconds = fuzzing.DEFAULT_SECONDS if arguments.seconds is None else arguments.seconds
    fuzzing.require_usable(seconds, arguments.seed)
    sizes = dict(map(_read_size, arguments.size))
    [task] = make_tasks(Project.around(Path.cwd()), arguments.overrides)
    searches = fuzzing.fuzz_task(task, sizes, seconds, arguments.seed)
    if arguments.json:
        print(json.dumps([{**asdict(tried), "cases": tried.cases} for tried in searches]))
    else:
        print("\n\n".join(_text(tried, arguments.overrides) for tried in searches))
    undecided = [fuzzing.undecided_text(tried) for tried in searches if not tried.has_shown_enough]
    has_finding = any(tried.finding for tried in searches)
    return end(gate.after_fuzzing(has_finding=has_finding, needs=undecided), as_json=arguments.json)


def _read_size(text: str) -> tuple[str, Sequence[int]]:
    name, _, values = text.replace(" ", "").partition("=")
    if found := re.fullmatch(r"(\d+):(\d+)(?::([1-9]\d*))?", values):
        return name, range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
    if re.fullmatch(r"\d+(,\d+)*", values):
        return name, [int(value) for value in values.split(",")]
    raise BadInput(f"--size {text}: write a list as heads=4,8, or the first, the last and a step as width=8:4096:8")


def _text(tried: Tried, overrides: Sequence[str]) -> str:
    finding = tried.finding
    text = fuzzing.finding_text(tried, finding, _command(tried, finding, overrides)) if finding else str(tried)
    return "\n".join(map(printable, text.splitlines()))


def _command(tried: Tried, finding: Finding, overrides: Sequence[str]) -> str:
    kept = [override for override in overrides if not REPLACED.match(override)]
    own = [f"kernels={as_argument(tried.kernel)}", f"cases=[{as_argument(finding.case)}]"]
    return shlex.join(["flopline", "run", *kept, *own])

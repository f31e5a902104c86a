"""`flopline tune`."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from flopline.api import folders, pairing, tuning
from flopline.api.choices import CHOICES, Choice, Setting
from flopline.cli.output import end
from flopline.config.options import split_swept_options
from flopline.config.tasks import make_tasks
from flopline.findings.formats import duration, printable
from flopline.findings.tables import table_text
from flopline.operations.family import as_override
from flopline.planning.project import Project
from flopline.results import gate
from flopline.results.verdicts import read_threshold
from flopline.system import console

MAX_TIES_SHOWN = 3


def main(arguments: Namespace) -> int:
    threshold = read_threshold(arguments.threshold or pairing.DEFAULT_THRESHOLD)
    overrides, options = split_swept_options(arguments.overrides, limit=tuning.MAX_SETTINGS + 1)
    settings = tuning.settings_from(options)
    [task] = make_tasks(Project.around(Path.cwd()), overrides)
    # The settings are part of what names the default folder.
    folder = task.out or folders.default_folder([task.with_job(options=options)], overwrite=arguments.overwrite)
    console.say(f"Tuning {len(settings):,} setting(s) on {len(task.cases):,} case(s)")
    choices, results = tuning.tune_task(task, settings, threshold, folder, overwrite=arguments.overwrite)
    if arguments.json:
        print(json.dumps(choices))
    else:
        print(_choices_text(choices), end="")
    console.say(f"Wrote {folder / CHOICES}, and the results beside it")
    return end(gate.after_results(results), as_json=arguments.json)


def _choices_text(choices: Sequence[Choice]) -> str:
    rows = [
        (one["name"], one["kernel"], _written(one["best"]), duration(one["seconds"]), _ties_text(one["ties"]))
        for one in choices
    ]
    lines = [table_text(["case", "kernel", "best", ">time", "ties"], rows)]
    cases: dict[tuple[str, str, str], list[str | None]] = {}
    for one in choices:
        for rejected in one["rejected"]:
            key = (rejected["status"], one["kernel"], _written(rejected["options"]))
            cases.setdefault(key, []).append(rejected["reason"])
    for (status, kernel, setting), reasons in cases.items():
        lines.append(printable(f"{status}: {kernel} with {setting}, on {len(reasons)} case(s): {reasons[0]}") + "\n")
    if busy := sum(one["busy"] for one in choices):
        lines.append(f"busy: other processes held the cores, so do not rely on the choice for {busy} case(s)\n")
    return "".join(lines)


def _written(setting: Setting | None) -> str:
    if setting is None:
        return "none passed"
    return " ".join(f"{name}={as_override(value)}" for name, value in setting.items()) or "no options"


def _ties_text(ties: Sequence[Setting]) -> str:
    shown = [_written(setting) for setting in ties[:MAX_TIES_SHOWN]]
    if len(ties) > MAX_TIES_SHOWN:
        shown.append(f"and {len(ties) - MAX_TIES_SHOWN} more")
    return "; ".join(shown)

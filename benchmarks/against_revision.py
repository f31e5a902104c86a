"""Holds the last commit's own cost against an earlier revision's. The two take turns; run nothing else meanwhile.

    python benchmarks/against_revision.py REVISION [api] [pipeline] [settle] [tests] [--repeats N]

`api` times what benchmarks/api.py does. `pipeline` times the default `dvc repro` with empty caches. `settle` measures
that pipeline once more, and times `compare --settle` between the two runs. `tests` times pytest as `make test` runs it.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from harness import REPOSITORY, clone, run, scratch_environment

AUTHOR = ["-c", "user.name=against_revision.py", "-c", "user.email=benchmark@example.com"]


def check_out(scratch, revision):
    project = clone(scratch / "project")
    subprocess.run(["git", "checkout", "-q", revision], cwd=project, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "src"], cwd=project, check=True)
    return project, {**scratch_environment(scratch), "PYTHONPATH": str(project / "src")}


def api(project, environment):
    text = run([sys.executable, str(REPOSITORY / "benchmarks/api.py")], project, environment).stdout
    return {name: float(seconds) for name, seconds in re.findall(r"^(.*): median ([\d.]+) s", text, re.MULTILINE)}


def pipeline(project, environment):
    return {"dvc repro": run(["dvc", "repro"], project, environment).seconds}


def settle(project, environment):
    run(["dvc", "repro"], project, environment)
    subprocess.run(["git", *AUTHOR, "commit", "-qam", "Measure"], cwd=project, check=True)
    params = project / "params.yaml"
    params.write_text(params.read_text().replace("epoch: 0", "epoch: 1"))
    run(["dvc", "repro"], project, environment)
    command = ["flopline", "compare", "HEAD", "--settle"]
    return {"compare --settle": run(command, project, environment, statuses=(0, 1, 3)).seconds}


def tests(project, environment):
    if not (project / "src/flopline/pytest_plugin").exists():
        # The installed package names this plugin to pytest, whichever revision's source is on the path.
        environment = {**environment, "PYTEST_ADDOPTS": "-p no:flopline"}
    return {"pytest": run(["pytest", "-n", "2", "--dist", "loadfile"], project, environment).seconds}


def main():
    parts = {part.__name__: part for part in (pipeline, settle, api, tests)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("revision")
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    times = defaultdict(lambda: defaultdict(list))
    for repeat in range(given.repeats):
        for revision in ["HEAD", given.revision][:: -1 if repeat % 2 else 1]:
            with tempfile.TemporaryDirectory() as scratch:
                checkout = check_out(Path(scratch), revision)
                for part in (part for name, part in parts.items() if name in given.parts):
                    for name, seconds in part(*checkout).items():
                        times[name][revision].append(seconds)
                        print(f"{name} at {revision}: {seconds:.3g} s", flush=True)
    for name, by_revision in times.items():
        print(f"{name}: {median(by_revision['HEAD']) / median(by_revision[given.revision]):.2f} times as long")


if __name__ == "__main__":
    main()

"""What the benchmark scripts share: running a command while watching its memory, and a scratch clone."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Outcome:
    seconds: float
    peak_bytes: int  # summed over the process tree, shared pages counted once
    stdout: str

    @property
    def json(self):
        return json.loads(self.stdout)


def scratch_environment(folder):
    """Caches start empty, as on a new machine."""
    return {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "FLOPLINE_CACHE": str(folder / "cache"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
    }


def run(command, folder, environment, *, watch_memory=False, statuses=(0,)):
    log, out = folder / "stderr.log", folder / "stdout.log"
    with log.open("w") as stderr, out.open("w") as stdout:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=stdout, stderr=stderr)
        peak = 0
        while watch_memory and process.poll() is None:
            with suppress(psutil.Error):
                tree = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in tree))
            time.sleep(0.25)
        process.wait()
    outcome = Outcome(time.perf_counter() - start, peak, out.read_text())
    if process.returncode not in statuses:
        sys.exit(f"{' '.join(command)} failed:\n{outcome.stdout}{log.read_text()}")
    log.unlink()
    out.unlink()
    return outcome


def clone(folder):
    subprocess.run(["git", "clone", "-q", str(REPOSITORY), str(folder)], check=True)
    return folder

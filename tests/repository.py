"""A scratch benchmark repository, with real Git and DVC and a copy of the source."""

import json
import os
import re
import shutil
import subprocess

import yaml
from support import REPOSITORY

TINY = {
    "device": "cpu",
    "epoch": 0,
    "protocol": {"seconds": 0.004, "warmup_seconds": 0, "rounds": 1},
    "gemm": {"cases": [f"{m}x4x4" for m in range(1, 11)], "kernels": "probes.logs", "dtype": None},
    "sparse": {"layers": "initial_conv", "ops": "spmm", "n": 4, "kernels": ["dense", "torch_csr"]},
    "chain": {"cases": "1x8x2"},
    "fp8": {"cases": "128x256x512"},
    "mhc": {"kernels": "torch", "cases": "1x4x8"},
}


class Repository:
    def __init__(self, root):
        self.root, self.environment = root, {}

    @classmethod
    def create(cls, root):
        for name in ("conf", "stages", "src"):
            shutil.copytree(REPOSITORY / name, root / name)
        (root / ".dvc").mkdir()
        for name in ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
            shutil.copy(REPOSITORY / name, root / name)
        shutil.copy(REPOSITORY / "tests/sample_kernels/probes.py", root)
        with (root / ".gitignore").open("a") as ignored:
            ignored.write("/log\n")
        (root / "params.yaml").write_text(yaml.safe_dump(TINY))
        repository = cls(root)
        repository.run("git", "init", "-q")
        return repository

    def start(self, *command):
        environment = {**os.environ, "PYTHONPATH": str(self.root / "src"), **self.environment}
        return subprocess.Popen(
            command, cwd=self.root, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    def run(self, *command, ok=True):
        process = self.start(*command)
        text = process.communicate()[0]
        assert (process.returncode == 0) == ok, text
        return text

    def repro(self, *arguments):
        """The stages that ran, other than those that always do."""
        return ran(self.run("dvc", "repro", *arguments))

    def commit(self):
        self.run("git", "add", "-A")
        self.run("git", "commit", "-qm", "Measure")

    def set(self, **changes):
        params = yaml.safe_load((self.root / "params.yaml").read_text())
        for key, value in changes.items():
            params[key] = {**params.get(key, {}), **value} if isinstance(value, dict) else value
        (self.root / "params.yaml").write_text(yaml.safe_dump(params))

    def append(self, name, text):
        with (self.root / name).open("a") as file:
            file.write(text)

    def results(self, family):
        files = self.root.glob(f"metrics/cases/*/{family}.jsonl")
        return [json.loads(line) for file in files for line in file.read_text().splitlines()]

    def metrics(self):
        return {file: file.read_bytes() for file in (self.root / "metrics").rglob("*.*")}

    def prepared(self):
        sizes = [int(line.split()[0]) for line in (self.root / "log").read_text().splitlines()]
        (self.root / "log").unlink()
        return sizes


def ran(text):
    return set(re.findall(r"Running stage '(.+)'", text)) - {"plan", "aggregate", "report"}

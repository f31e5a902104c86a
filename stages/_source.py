"""Imported first by every stage: use the source beside it, so that a queued experiment runs its own snapshot."""

import sys
from importlib.util import find_spec
from pathlib import Path

# Takes the place of stages/ itself, whose names could hide a user's kernel module.
sys.path[0] = str(Path(__file__).resolve().parents[1] / "src")

if not all(map(find_spec, ["flopline", "hydra", "torch"])):
    sys.exit(f"flopline: not installed for {sys.executable}; run `make repro`, or `source .venv/bin/activate` first")

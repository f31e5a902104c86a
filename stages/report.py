import _source  # noqa: F401

from flopline.pipeline import run_stage

raise SystemExit(run_stage("report"))

"""The bench stages. They record failed results and exit 0; `report` fails the run."""

from pathlib import Path

from flopline import console, devices, storage
from flopline.engine.journal import Journal
from flopline.engine.loop import Run
from flopline.engine.processes import Server, worker_environment
from flopline.errors import BadInput
from flopline.planning import environment as fingerprint
from flopline.planning import planner as plans
from flopline.planning.project import Project
from flopline.results.record import read_results, write_results


def kept_results(project: Project, family: str) -> Path:
    """Where `flopline retry` leaves the results that need no measuring again under the present plan."""
    return project.journal(family).with_name(f"{family}-kept-{storage.file_digest(project.plan(family))[:16]}.jsonl")


def run(project: Project, family: str) -> int:
    plan = plans.load(plans.BenchPlan, project.plan(family))
    job = plan.job
    if (job.hardware, job.versions) != (devices.find_again(job.hardware), fingerprint.versions(job.hardware)):
        raise BadInput("the plan was made on other hardware or with other libraries; run `dvc repro` to plan again")
    cases = plan.cases(project.data)
    console.say(f"{family}: {len(cases):,} cases with {', '.join(kernel.name for kernel in job.kernels)}")
    kept = kept_results(project, family)
    journal = Journal(project.journal(family))
    with Server(worker_environment(job.threads)) as server:
        earlier = read_results(kept) if kept.exists() else []
        results = Run(job, cases, journal, server, project.models(family), project.kernel_folders, earlier).measure()
    write_results(project.raw(family), results)
    journal.remove()
    kept.unlink(missing_ok=True)
    return 0

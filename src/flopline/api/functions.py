"""The public functions. docs/python.md describes them with examples."""

import os
import threading
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from flopline.api import comparing, fuzzing, interception, pairing, running, tuning
from flopline.api.choices import Choices
from flopline.api.head_start import start_server
from flopline.api.request import KernelArgument, OperationArgument, Request, importable
from flopline.api.results import Results
from flopline.api.sides import side_requests
from flopline.api.verdicts import Verdicts
from flopline.engine.fuzzing.record import Tried
from flopline.errors import BadInput, suggest
from flopline.planning.project import Project
from flopline.planning.sides import builder_for, set_up
from flopline.results import stored
from flopline.results.record import Result
from flopline.results.stored import Stored
from flopline.results.verdicts import Verdict, read_max_pairs, read_threshold, worst_first
from flopline.schema import plain
from flopline.system import collector

ResultsArgument = Iterable[Result] | str | os.PathLike[str]

# A check sets torch's default type, seed and precision for a while, and all the threads of a process share those.
_ONE_CHECK_AT_A_TIME = threading.RLock()


def check(op: OperationArgument, kernel: KernelArgument, cases: Any = None, **settings: Any) -> None:
    """Check a kernel on each case, in this process and without timing it.

    It raises `WrongOutput` if the kernel is wrong, and `ValueError` if a case cannot be checked. The kernel's own
    exceptions pass through.
    """
    __tracebackhide__ = True  # pytest then shows a failure at the user's line.
    call = interception.CheckCall(op, kernel, plain(cases), settings)
    interception.perform(call, partial(_check, call))


def _check(call: interception.CheckCall) -> None:
    __tracebackhide__ = True
    from flopline.api import checking  # This is the only function that imports torch.

    request = Request(call.op, in_process=True)
    config = request.config([request.add_kernel(call.kernel)], call.cases, call.settings)
    if config.shared.out:
        raise BadInput("out: `check` measures nothing, so it has nothing to store; use `run`")
    with _ONE_CHECK_AT_A_TIME, importable(request.sources.folders):
        checking.check_task(request.task(config))


def fuzz(
    op: OperationArgument,
    kernel: KernelArgument,
    cases: Any = None,
    *,
    sizes: fuzzing.SizesArgument = None,
    seconds: float = fuzzing.DEFAULT_SECONDS,
    seed: int = 0,
    **settings: Any,
) -> Tried:
    """Search for the smallest case on which a kernel is wrong, crashes or hangs, and return what was tried.

    It raises `WrongOutput` with that case, and `ValueError` if hardly any case could be checked. `sizes` limits
    fields, as in {"width": range(8, 4097, 8), "heads": [4, 8]}.
    """
    __tracebackhide__ = True
    fuzzing.require_usable(seconds, seed)
    request = Request(op)
    config = request.config([request.add_kernel(kernel)], cases, settings)
    start_server(config.shared.threads)
    [tried] = fuzzing.fuzz_task(request.task(config), sizes, seconds, seed)
    fuzzing.raise_unless_passed(tried)
    return tried


def run(
    op: OperationArgument,
    kernels: KernelArgument | Iterable[KernelArgument] | Mapping[str, KernelArgument] | None = None,
    cases: Any = None,
    **settings: Any,
) -> Results:
    """Check and time kernels on each case, each in worker processes of its own.

    A kernel that fails gives a result that says so, and no exception.
    """
    overwrite, retry = (bool(settings.pop(name, False)) for name in ("overwrite", "retry"))
    request = Request(op)
    config = request.config(None if kernels is None else request.add_kernels(kernels), cases, settings)
    start_server(config.shared.threads)
    task = request.task(config)
    return Results(running.run_tasks([task], task.out, overwrite=overwrite, retry=retry))


def ab(
    op: OperationArgument, base: KernelArgument, new: KernelArgument | None = None, cases: Any = None, **settings: Any
) -> Verdicts:
    """Measure two sides in turns until it is clear how they differ, and return a verdict for each case.

    Without `new`, both sides have the kernel `base`. Each flag of the command is a keyword, as in base_rev="main",
    new_option={"tile": 64}, new_env={"NAME": "1"} and base_python="../old/.venv".
    """
    threshold = read_threshold(settings.pop("threshold", pairing.DEFAULT_THRESHOLD))
    max_pairs = read_max_pairs(settings.pop("max_pairs", pairing.DEFAULT_MAX_PAIRS))
    overwrite, strict, samples = (bool(settings.pop(name, False)) for name in ("overwrite", "strict", "samples"))
    request = Request(op)
    requests = side_requests(request, base, new, settings)
    config = request.config(None, cases, settings)
    start_server(config.shared.threads)
    with set_up(requests, request.project) as sides:
        task = request.task(config, finds_kernels=False, builder=builder_for(sides, None))
        found = pairing.compare_sides([task], sides, threshold, max_pairs, with_turns=samples, overwrite=overwrite)
    return Verdicts(found.verdicts, found.notes, threshold, strict=strict)


def tune(
    op: OperationArgument,
    kernel: KernelArgument,
    options: Mapping[str, Any] | Iterable[Mapping[str, Any]],
    cases: Any = None,
    **settings: Any,
) -> Choices:
    """Find the best options of a kernel for each case, and return the choices as `flopline tune --json` has them.

    `options` gives each option a list of values, all of whose combinations are tried. It may also be a list of
    mappings, each of which is one setting to try.
    """
    threshold = read_threshold(settings.pop("threshold", pairing.DEFAULT_THRESHOLD))
    overwrite = bool(settings.pop("overwrite", False))
    tried = tuning.settings_from(plain(options))
    request = Request(op)
    config = request.config([request.add_kernel(kernel)], cases, settings)
    start_server(config.shared.threads)
    task = request.task(config)
    choices, _ = tuning.tune_task(task, tried, threshold, task.out, overwrite=overwrite)
    return choices


def compare(base: ResultsArgument, new: ResultsArgument | None = None, **settings: Any) -> list[Verdict]:
    """Judge stored results against earlier ones, and return the verdicts with the worst first.

    Each side is `Results`, a path or a Git revision. Without `new`, it is the repository's metrics/. With
    `settle=True`, the unclear and the changed cases are measured live, as `ab` would measure them.
    """
    for key in settings.keys() - set(comparing.SETTINGS):
        raise BadInput(f"{key}: unknown key; {suggest(key, comparing.SETTINGS)}")
    rules = comparing.read_rules(**settings)
    with collector.paused():
        return worst_first(comparing.compare_stored(_stored(base), _stored(new), rules).verdicts)


def load(source: str | os.PathLike[str]) -> Results:
    """Read the results in a folder, in a file, or in the metrics/ of a Git revision."""
    return Results(_stored(source).results)


def _stored(source: ResultsArgument | None) -> Stored:
    if source is None or isinstance(source, str | os.PathLike):
        return stored.load(None if source is None else os.fspath(source), Project.around(Path.cwd()).root)
    results = list(source) if isinstance(source, Iterable) else []
    if not results or not all(isinstance(result, Result) for result in results):
        raise BadInput(f"expected results, a path or a Git revision, but got {source!r}")
    return Stored("the given results", results)

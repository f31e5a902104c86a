"""`flopline model`."""

import json
import math
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flopline import console
from flopline.api import pairing
from flopline.cli.run import measure
from flopline.config.compose import compose
from flopline.config.tasks import make_tasks
from flopline.display import tables
from flopline.errors import BadInput
from flopline.operations.base import Case
from flopline.planning.planner import Task
from flopline.planning.project import Project
from flopline.results.record import Result
from flopline.results.stored import RESULTS
from flopline.results.verdicts import Interval
from flopline.schema import validate
from flopline.workloads.models import advice, spec
from flopline.workloads.models.spec import Gemm, Traced
from flopline.workloads.shapes import ModelSettings

MAX_PAIRS = 7
THRESHOLD = 0.01
LISTED = ("name", "batch", "m", "k", "n", "count")


def main(arguments: Namespace) -> int:
    project = Project.around(Path.cwd())
    chosen = {
        name: value for name in ("batch", "seq", "phase", "tp") if (value := getattr(arguments, name)) is not None
    }
    overrides = ["family=gemm", "gemm=model", f"gemm.model.config={arguments.config}"]
    overrides += [f"gemm.model.{name}={value}" for name, value in chosen.items()]
    if arguments.dtype:
        overrides.append(f"gemm.dtype={arguments.dtype}")
    if arguments.phase == "decode":
        # A decoding model reads each weight once a token, so none of them stays in a cache.
        overrides.append("protocol.cache=cold")
    overrides += arguments.overrides
    gemm_settings = compose(project, overrides).sections["gemm"].settings
    settings = validate(ModelSettings, getattr(gemm_settings, "model", None), "gemm.model")
    traced = spec.trace(settings, with_variants=not (arguments.list or arguments.no_advice))
    if arguments.list:
        _list(traced, settings, as_json=arguments.json)
        return 0
    [task] = make_tasks(project, [*overrides, "only=null"])
    if len(task.plan.kernels) > 1 or len({case.dtype for case in task.cases}) > 1:
        raise BadInput("`flopline model` takes one kernel and one type; for more, use `flopline run gemm=model`")
    if {_case(task, gemm) for gemm in traced.gemms} != set(task.cases):
        raise BadInput("these overrides change the model's GEMMs; for that, use `flopline run family=gemm gemm=model`")
    console.say(f"Measuring the {len(task.cases)} distinct GEMMs of {traced.architecture}")
    results, folder = measure([task], overwrite=arguments.overwrite)
    by_case = dict(zip(task.cases, results, strict=True))
    measured = {gemm: by_case[_case(task, gemm)] for gemm in traced.gemms}
    tried = [] if arguments.no_advice else list(_tried(task, traced, measured))
    if arguments.json:
        rows = [
            _fields(g) | {"status": r.status, "reason": r.reason, "seconds": r.seconds} for g, r in measured.items()
        ]
        print(json.dumps({"gemms": rows, "tried": tried, "complete": all(result.seconds for result in results)}))
    else:
        print(_heading(traced, settings), f"{results[0].place}, {task.cases[0].dtype}\n", sep="\n")
        print(_costs(measured) + _advice(tried))
    console.say(f"Wrote {folder / RESULTS}")
    return 1 if any(result.failed for result in results) else 0


def _case(task: Task, gemm: Gemm) -> Case:
    form = "bmm" if gemm.batch > 1 else "mm"
    sizes: dict[str, Any] = {name: getattr(gemm, name) for name in ("batch", "m", "k", "n", "layout")}
    return replace(task.cases[0], form=form, title=gemm.name, **sizes)  # type: ignore[call-arg]


def _fields(gemm: Gemm) -> dict[str, Any]:
    return {name: getattr(gemm, name) for name in LISTED}


def _heading(traced: Traced, settings: ModelSettings) -> str:
    split = f", one of {settings.tp} devices" if settings.tp > 1 else ""
    size = (
        f"{traced.parameters / 1e9:.1f} billion"
        if traced.parameters >= 1e9
        else f"{traced.parameters / 1e6:.3g} million"
    )
    line = f"{traced.architecture}, {size} parameters; "
    line += f"{settings.phase}, batch {settings.batch}, {traced.seq} tokens{split}"
    return "\n".join([line, *traced.notes])


def _shape(gemm: Gemm) -> str:
    sizes = f"{gemm.m} x {gemm.k} x {gemm.n}"
    return f"{gemm.batch} of {sizes}" if gemm.batch > 1 else sizes


def _list(traced: Traced, settings: ModelSettings, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps([_fields(gemm) for gemm in traced.gemms]))
        for note in traced.notes:
            console.say(note)
        return
    total = sum(gemm.flops for gemm in traced.gemms)
    rows = [(gemm.name, _shape(gemm), str(gemm.count), f"{gemm.flops / total:.1%}") for gemm in traced.gemms]
    print(
        _heading(traced, settings), tables.table_text(["GEMM", ">m x k x n", ">calls", ">of FLOPs"], rows), sep="\n\n"
    )
    print(f"{tables.figure(total / 1e9)} GFLOP in all")


def _costs(measured: Mapping[Gemm, Result]) -> str:
    seconds = {gemm: gemm.count * result.seconds for gemm, result in measured.items() if result.seconds}
    total, rows = sum(seconds.values()), []
    for gemm in sorted(seconds, key=seconds.__getitem__, reverse=True):
        roofline = measured[gemm].roofline
        share = [f"{roofline['share']:.0%}", roofline["bound"]] if roofline else ["", ""]
        times = [
            tables.duration(seconds[gemm]),
            f"{seconds[gemm] / total:.1%}",
            tables.rate(gemm.flops / seconds[gemm]),
        ]
        rows.append([gemm.name, _shape(gemm), str(gemm.count), *times, *share])
    titles = ["GEMM", ">m x k x n", ">calls", ">time", ">of all", ">rate", ">of roofline", "bound by"]
    lines, left_out = [tables.table_text(titles, rows)], [gemm for gemm in measured if gemm not in seconds]
    if seconds:
        rate = tables.rate(sum(gemm.flops for gemm in seconds) / total)
        lines.append(f"{'The measured' if left_out else 'All'} GEMMs take {tables.duration(total)}, at {rate}.")
    if left_out:
        share_left = sum(gemm.flops for gemm in left_out) / sum(gemm.flops for gemm in measured)
        lines.append(f"The total is incomplete. These, with {share_left:.1%} of the FLOPs, were not measured:")
        lines += [f"  {g.name}, {_shape(g)}: {measured[g].status}: {measured[g].reason}" for g in left_out]
    return "\n".join(lines) + "\n"


def _tried(task: Task, traced: Traced, measured: Mapping[Gemm, Result]) -> Iterator[dict[str, Any]]:
    seconds = {gemm: result.seconds for gemm, result in measured.items() if result.seconds}
    plans = [(variant, advice.changed_pairs(traced.gemms, variant.gemms)) for variant in traced.variants]
    plans = [(variant, pairs) for variant, pairs in plans if pairs and all(old in seconds for old, _ in pairs)]
    distinct = list(
        dict.fromkeys((_case(task, old), _case(task, now)) for _, pairs in plans for old, now in pairs or [])
    )
    console.say(f"Trying {len(plans)} nearby size(s), each in turns with the present one")
    verdicts = dict(zip(distinct, pairing.compare_cases(task, distinct, THRESHOLD, MAX_PAIRS), strict=True))
    for variant, pairs in plans:
        compared = [(old, verdicts[_case(task, old), _case(task, now)]) for old, now in pairs or []]
        about = {"what": variant.what, "change": variant.change}
        if failed := next((verdict for _, verdict in compared if not verdict.ratio), None):
            yield {**about, "advised": False, "gain": None, "low": None, "high": None, "reason": failed.reason}
            continue
        ratios = [(old, Interval(v.ratio, v.low or 0.0, v.high or math.inf)) for old, v in compared if v.ratio]
        gain = advice.gain(ratios, seconds)
        ends = {
            name: value if math.isfinite(value) else None for name, value in (("low", gain.low), ("high", gain.high))
        }
        yield {**about, "advised": gain.confirmed, "gain": gain.share, **ends, "reason": None}


def _advice(tried: Sequence[dict[str, Any]]) -> str:
    if not tried:
        return ""

    def row(one: dict[str, Any]) -> list[str]:
        if one["gain"] is None:
            return [one["what"], one["change"], "", f"not measured; {one['reason']}"]
        if one["advised"]:
            return [one["what"], one["change"], f"{one['gain']:+.1%}", f"confirmed: at least {one['low']:+.1%}"]
        return [one["what"], one["change"], f"{one['gain']:+.1%}", "within the noise" if one["gain"] > 0 else "no gain"]

    best = {one["what"]: one for one in sorted((one for one in tried if one["advised"]), key=lambda one: one["gain"])}
    lines = [
        f"Advice: change {one['change']}, to save {one['gain']:.1%} of the GEMM time. {CAVEATS[one['what']]}"
        for one in sorted(best.values(), key=lambda one: -one["gain"])
    ]
    table = tables.table_text(["nearby size", "in the config", ">time saved", "paired measurement"], map(row, tried))
    return "\n".join(
        ["", table, *(lines or ["Advice: keep these sizes; no nearby one was confirmed as quicker here."])]
    )


CAVEATS = {
    "vocabulary": "Existing weights can be padded; mask the new logits.",
    "MLP width": "Existing weights can be padded with zeros.",
    "head size": "This is a different model, so it is a choice to make before training.",
}

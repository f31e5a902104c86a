"""Results across machines, and across a repository's commits."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from statistics import geometric_mean
from typing import Any

from flopline import git
from flopline.display.tables import marked
from flopline.results.record import Result

SUMMARIES = "metrics/summary"
MAX_COMMITS = 40


def side_by_side(by_place: Mapping[str, Sequence[Result]]) -> list[dict[str, Any]]:
    """For each family and kernel, give every machine's typical rate over the cases that they all ran."""
    groups: dict[tuple[str, str], dict[str, dict[str, Result]]] = defaultdict(lambda: defaultdict(dict))
    for place, results in by_place.items():
        for result in results:
            if result.seconds and result.flops:
                groups[result.family, result.kernel][place][result.identity.case] = result
    rows = []
    for (family, kernel), places in groups.items():
        common = set.intersection(*map(set, places.values())) if len(places) > 1 else set()
        labels = sorted({label for cases in places.values() for case in common for label in cases[case].labels})
        for place, cases in places.items() if common else ():
            rates = [
                [r.flops / s / 1e9 for s in (r.seconds or 1, *(r.interval or [r.seconds or 1] * 2))]
                for r in map(cases.__getitem__, common)
            ]
            y, high, low = map(geometric_mean, zip(*rates, strict=True))
            what = marked(f"{family} {kernel}", labels)
            rows.append({"what": what, "series": place, "y": y, "low": low, "high": high, "cases": len(common)})
    return rows


def history(root: Path) -> list[dict[str, Any]]:
    """List each family's score in the latest commits that changed it, and in the workspace."""
    if not git.commit(root, "HEAD"):
        return []
    log = git.run(root, "log", f"-{MAX_COMMITS}", "--first-parent", "--format=%H%x09%cs%x09%s", "--", SUMMARIES)
    states = []
    for line in reversed(os.fsdecode(log).split("\n")[:-1]):
        commit, date, subject = line.split("\t", 2)
        files = git.files(root, commit, SUMMARIES)
        states.append((commit[:7], date, subject, dict(zip(files, git.blobs(root, list(files.values())), strict=True))))
    now = {f"{SUMMARIES}/{file.name}": file.read_bytes() for file in (root / SUMMARIES).glob("*.json")}
    rows = []
    previous: dict[str, bytes] = {}
    for order, (commit, date, subject, contents) in enumerate([*states, ("workspace", "", "not committed", now)]):
        for path, content in contents.items():
            if content != previous.get(path):
                where = {
                    "commit": commit,
                    "order": order,
                    "date": date,
                    "subject": subject,
                    "series": PurePath(path).stem,
                }
                rows += [where | scored for scored in _scores(content)]
        previous = contents
    return rows if len({row["order"] for row in rows}) > 1 else []


def _scores(content: bytes) -> list[dict[str, Any]]:
    with suppress(ValueError, AttributeError, TypeError):  # The file may hold conflict markers, for example.
        return [
            {"family": family, "y": numbers["score"], "label": _label(numbers)}
            for family, numbers in json.loads(content).items()
            if "score" in numbers
        ]
    return []


def _label(numbers: Mapping[str, Any]) -> str | None:
    return (
        "generated" if numbers.get("matrices") == "generated" else "emulated" if "emulated_gflops" in numbers else None
    )

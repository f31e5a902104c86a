"""The `flopline ab` command that decides what stored results cannot."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

from flopline.results.record import Result

# The fields of a case that go into `F.cases`.
SHAPES = {
    "gemm": ("m", "k", "n", "batch", "form", "layout"),
    "chain": ("batch", "n", "layers", "bias"),
    "fp8": ("m", "k", "n", "tiles"),
    "mhc": ("batch", "n", "c"),
}


def command(base: Result, new: Result, base_commit: str | None, new_commit: str | None) -> str:
    words = ["flopline", "ab", f"family={new.family}", *_case(new), f"device={new.device}", f"threads={new.threads}"]
    words += [f"{new.family}.options.{key}={_written(value)}" for key, value in new.options.items()]
    if new.protocol.get("cache") != ("cold" if new.device.startswith("cuda") else "warm"):
        words.append(f"protocol.cache={new.protocol.get('cache')}")
    sides = list(_sides(base, new, base_commit or base.origin.get("commit"), new_commit))
    kernels = ["--base-kernel", base.kernel, "--new-kernel", new.kernel]
    text = shlex.join([*words, f"{new.family}.kernels={new.kernel}", *sides] if sides else [*words, *kernels])
    if base.source != new.source and "--base-rev" not in sides:
        text += "  # the kernel's source changed: give --base-kernel a copy of the old one"
    return text


def _case(result: Result) -> list[str]:
    family, case = result.family, result.case
    if family not in SHAPES:
        return [*result.origin.get("overrides", []), f"only={result.name}"]
    shape = ",".join(f"{key}:{_written(case[key])}" for key in SHAPES[family] if key in case)
    fill = [f"gemm.fill={case['fill']}"] if case.get("fill", "normal") != "normal" else []
    return [f"{family}.cases=[{{{shape}}}]", f"{family}.dtype={case.get('dtype')}", *fill]


def _written(value: Any) -> str:
    plain = type(value) is int or (isinstance(value, str) and value.isidentifier())
    return str(value) if plain else json.dumps(value, separators=(",", ":"))


def _sides(base: Result, new: Result, base_commit: str | None, new_commit: str | None) -> Iterator[str]:
    if base_commit:
        yield from ("--base-rev", base_commit[:12])
    if new_commit:
        yield from ("--new-rev", new_commit[:12])
    older = [f"{name}-{version}" for name, version in base.versions.items() if new.versions.get(name) != version]
    if libraries := [name for name in older if not name.startswith("flopline-")]:
        yield from ("--base-python", f"PYTHON_WITH_{'_'.join(libraries)}")
    before, now = base.protocol.get("environment", {}), new.protocol.get("environment", {})
    for name in sorted(before | now):
        if before.get(name) != now.get(name):
            yield from ("--base-env", f"{name}={before.get(name, '')}", "--new-env", f"{name}={now.get(name, '')}")

"""Reads the GEMMs that PyTorch's TunableOp and AMD's hipBLASLt write down, as rows with BLAS's column names."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from flopline.workloads.table import Row

# As in a recording, calls that differ only in these are calls of one GEMM: where the operands lie in memory,
# and what is added to the product.
CALL_DETAILS = r"ld[a-e]|stride_[a-e]|leading_dimensions|alpha|beta|bias(_\w+)?"

# The signatures are those of ATen/cuda/tunable/TunableGemm.h and GemmCommon.h in PyTorch.
TUNABLE_OPERATOR = re.compile(r"(Gemm|GemmAndBias|GemmStridedBatched|ScaledGemm)TunableOp_(?P<types>.+)_[NT]{2}")
TUNABLE_SIZES = re.compile(
    r"(?P<transA>[nt])(?P<transB>[nt])_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(_B_(?P<batch>\d+))?"
    r"(_ld_(?P<leading_dimensions>\d+_\d+_\d+))?(_rw_(?P<rowwise_scales>[01]))?(_bias_(?P<bias>\w+))?"
)
# A number before the command is its count, as `sort | uniq -c` writes it.
BENCH_COMMAND = re.compile(r"(?:\s*(?P<count>\d{1,30})\s+)?(?:.*?[\s/:])??hipblaslt-bench\s+(?P<flags>-.*)")
BENCH_FLAG = re.compile(r"(?:^|\s)--?([A-Za-z]\w*)(?:[\s=]+(?!--?[A-Za-z])(\S+))?")
BENCH_SHORT_FLAGS = {
    **{f"size{side}": side for side in "mnk"},
    **{"r": "precision", "i": "iters", "j": "cold_iters", "v": "verify", "f": "function"},
}
PROFILE_ENTRY = re.compile(r"\s*- \{\s*(function: .*)")
RESULT_HEADER = re.compile(r"\s*(?:\[\d+\]:?)?(transA,transB,.*hipblaslt-Gflops.*)")


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that are neither empty nor comments, each with its number."""
    for number, line in enumerate(io.StringIO(text), 1):
        if line.strip(", \t\n") and not line.lstrip().startswith("#"):
            yield number, line.rstrip()


def _tunableop_rows(text: str, path: Path) -> Iterator[Row]:
    """Read a file of tuned or of untuned GEMMs. Either lists a GEMM once, however often it ran."""
    for number, line in _lines(text):
        operator, sizes, *_ = [cell.strip(' "') for cell in re.split(r"[,;\t]", line)] + [""]
        if operator == "Validator" or not (operator or sizes):
            continue
        kind, found = TUNABLE_OPERATOR.fullmatch(operator), TUNABLE_SIZES.fullmatch(sizes)
        if not (kind and found):
            raise Row(path, number, {}).refuse(f"'{line[:80]}' is not a GEMM as TunableOp writes one")
        cells = {name: value for name, value in found.groupdict().items() if value}
        # A scaled GEMM names the types of A, B and the output. Each of those starts with a capital or is `float`.
        types = re.split(r"_(?=[A-Z]|float$)", kind["types"])
        titles = ("a_type", "b_type", "d_type") if len(types) > 1 else ("dtype",)
        yield Row(path, number, cells | dict(zip(titles, types, strict=False)))


def _distinct_matches(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, re.Match[str], int]]:
    """Yield each distinct line that matches, with its first number and how often it occurs."""
    repeats: Counter[str] = Counter()
    first: dict[str, tuple[int, re.Match[str]]] = {}
    for number, line in _lines(text):
        if found := pattern.match(line):
            key = repr(found.groups())  # This leaves out a prefix, such as the time of the call.
            repeats[key] += 1
            first.setdefault(key, (number, found))
    return ((number, found, repeats[key]) for key, (number, found) in first.items())


def _bench_command_rows(text: str, path: Path) -> Iterator[Row]:
    """Read the log of HIPBLASLT_LOG_MASK=32, which has a command line for each call."""
    # A script may continue a command on the next line. Moving the line break keeps the lines' numbers.
    joined = re.sub(r"(?m)^(?:.*\\\n)+.*", lambda lines: _joined(lines[0]), text) if "\\\n" in text else text
    for number, command, repeats in _distinct_matches(BENCH_COMMAND, joined):
        flags = {
            BENCH_SHORT_FLAGS.get(flag, flag): value or "1" for flag, value in BENCH_FLAG.findall(command["flags"])
        }
        # These are the defaults of hipblaslt-bench.
        cells = {"transA": "N", "transB": "N", "batch_count": "1", **flags}
        if not flags.keys() & {"precision", "a_type", "b_type"}:
            cells["precision"] = "f16_r"
        yield Row(path, number, {**cells, "count": str(repeats * int(command["count"] or 1))})


def _joined(lines: str) -> str:
    return lines.replace("\\\n", " ") + "\n" * lines.count("\n")


def _profile_rows(text: str, path: Path) -> Iterator[Row]:
    """Read the log of HIPBLASLT_LOG_MASK=64, which has a flat YAML mapping with a call_count on each line."""
    for number, line in _lines(text):
        if entry := PROFILE_ENTRY.match(line):
            row = Row(path, number, dict(re.findall(r"\b(\w+): *([^,}\s]*)", entry[1])))
            if not line.endswith("}"):
                raise row.refuse("the line is cut short")
            yield row


def _result_rows(text: str, path: Path) -> Iterator[Row]:
    """Read what hipblaslt-bench prints or stores: a header above each result, among lines about other things."""
    header: list[str] = []
    for number, line in _lines(text):
        if found := RESULT_HEADER.match(line):
            header = [title.strip() for title in found[1].split(",")]
        elif header and (re.match(r'\s*"?\w"?\s*,', line) or line.count(",") >= len(header) - 1):
            cells = [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True))]
            row = Row(path, number, dict(zip(header, cells, strict=False)))
            if len(cells) != len(header):
                raise row.refuse(f"it has {len(cells)} cells, but its header has {len(header)}")
            yield row


@dataclass(frozen=True)
class LogFormat:
    title: str
    sign: str  # A file is of this format if a line that is no comment starts with this pattern.
    rows: Callable[[str, Path], Iterator[Row]]


# The order matters, because a file of results may also hold the commands that gave them.
FORMATS = (
    LogFormat("a TunableOp file", r'[ "]*(Validator"?[,;\t]|\w+TunableOp_)', _tunableop_rows),
    LogFormat("a hipblaslt-bench result table", RESULT_HEADER.pattern, _result_rows),
    LogFormat("a hipBLASLt profile log", PROFILE_ENTRY.pattern, _profile_rows),
    LogFormat("a hipBLASLt bench log", r'[^,"\n]*hipblaslt-bench\s+[-\\]', _bench_command_rows),
)


def format_of(text: str) -> LogFormat | None:
    return next((known for known in FORMATS if re.search(rf"(?m)^(?![ \t]*#){known.sign}", text)), None)

"""Arguments. A command's module is imported only when it runs, so that --help answers at once."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from flopline import __version__
from flopline.errors import BadInput, exit_status

RUN_EXAMPLES = """examples:
  flopline run family=gemm gemm.cases=512x512x512
  flopline run family=gemm 'gemm.kernels=[torch,my_module.my_kernel]' out=mine
  flopline run family=gemm gemm=shape gemm.m=256,512,1024 --multirun
  flopline run family=sparse sparse.matrices=my_matrices --list"""

COMPARE_EXAMPLES = """examples:
  flopline compare HEAD              the workspace against the last commit
  flopline compare v1.0 main --markdown
  flopline compare before/ after/ --threshold 20%"""
AB_EXAMPLES = """examples:
  flopline ab family=gemm gemm.cases=512x512x512 --base-kernel torch --new-kernel mine.matmul
  flopline ab family=gemm gemm.kernels=mine.matmul --base-rev main
  flopline ab family=mhc --base-python ../old/.venv
  flopline ab family=mhc --new-env THP_MEM_ALLOC_ENABLE=1"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see `{self.prog} --help`")


def _threshold(text: str) -> float:
    """5%, 0.05 and 5 are the same. Only 1 could be read either way, and nobody means 100%."""
    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = -1
    share = number / 100 if text.strip().endswith("%") or number >= 1 else number
    if not 0 <= share < 100:
        raise argparse.ArgumentTypeError(f"'{text}' is not a threshold; write 5% or 0.05")
    return share


def _pair_count(text: str) -> int:
    if not (text.isdecimal() and 2 <= int(text) <= 10_000):
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 2 to 10000")
    return int(text)


def _verdict_flags(parser: Parser, threshold: str) -> None:
    smallest = f"the smallest change that counts (default {threshold}%)"
    parser.add_argument("--threshold", type=_threshold, default=threshold, metavar="PERCENT", help=smallest)
    parser.add_argument("--strict", action="store_true", help="also exit with 1 on `unclear`")
    parser.add_argument("--all", action="store_true", help="list every row, however many")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print only JSON on stdout")
    form.add_argument("--markdown", "--md", action="store_true", help="print Markdown, for a pull request")


def _parsers() -> tuple[Parser, dict[str, Parser]]:
    top = Parser(prog="flopline", description="Checked matrix-multiplication benchmarks.")
    top.add_argument("--version", action="version", version=f"flopline {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, examples: str | None = None, *, json: bool = True) -> Parser:
        parser = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if json:
            parser.add_argument("--json", action="store_true", help="print only JSON on stdout")
        return parser

    run = command("run", "measure a family outside DVC", RUN_EXAMPLES)
    run.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="family=F, out=DIR and any other setting")
    run.add_argument("-m", "--multirun", action="store_true", help="one job for each combination of a,b,c values")
    run.add_argument("--list", action="store_true", help="only show the cases, their memory and a time estimate")
    again = run.add_mutually_exclusive_group()
    again.add_argument("--overwrite", action="store_true", help="replace the finished results in DIR")
    again.add_argument("--retry", action="store_true", help="measure only the failed results in DIR again")

    compare = command("compare", "judge stored results against earlier ones", COMPARE_EXAMPLES, json=False)
    compare.add_argument("base", metavar="BASE", help="a Git revision, or a folder or file of results")
    compare.add_argument("new", nargs="?", metavar="NEW", help="the same; by default the workspace's metrics/")
    _verdict_flags(compare, "10%")

    ab = command("ab", "compare two kernels, revisions or environments live, in turns", AB_EXAMPLES, json=False)
    ab.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="family=F and any other setting")
    ab.add_argument("-m", "--multirun", action="store_true", help="compare each combination of a,b,c values")
    for side in ("base", "new"):
        ab.add_argument(f"--{side}-kernel", metavar="NAME", help=f"the {side} side's kernel")
        ab.add_argument(f"--{side}-rev", metavar="REV", help="its Git revision; by default the working tree")
        ab.add_argument(f"--{side}-python", metavar="PATH", help="its Python, or that environment's folder")
        ab.add_argument(
            f"--{side}-env", metavar="NAME=VALUE", action="append", default=[], help="a variable; repeatable"
        )
    ab.add_argument(
        "--max-pairs", type=_pair_count, default=60, metavar="N", help="of processes for a case (default 60)"
    )
    ab.add_argument("--samples", action="store_true", help="add every turn's time to the JSON")
    _verdict_flags(ab, "3%")

    status = command("status", "show the devices, and what `dvc repro` would run")
    status.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="settings to try, as if in params.yaml")
    command("retry", "measure the pipeline's failed results again, and keep the rest", json=False)
    return top, commands.choices


def _dispatch(argv: Sequence[str]) -> int:
    top, commands = _parsers()
    if not argv or argv[0] not in commands:
        top.parse_args(argv)
    # Intermixed, so that a flag may stand between overrides.
    arguments = commands[argv[0]].parse_intermixed_args(argv[1:])
    status: int = import_module(f"flopline.cli.{argv[0]}").main(arguments)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _dispatch(sys.argv[1:] if argv is None else argv))

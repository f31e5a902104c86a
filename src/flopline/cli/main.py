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


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see `{self.prog} --help`")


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

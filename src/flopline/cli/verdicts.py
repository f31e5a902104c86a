"""How `ab` and `compare` print their verdicts and end."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence

from flopline import console
from flopline.display import tables
from flopline.report import verdict_tables
from flopline.results.verdicts import REGRESSIONS, Verdict, worst_first


def show(verdicts: Sequence[Verdict], notes: Sequence[str], arguments: Namespace) -> int:
    ordered = worst_first(verdicts)
    if arguments.json:
        print(json.dumps([vars(verdict) for verdict in ordered]))
        for note in notes:
            console.say(tables.printable(note))
    else:
        render = verdict_tables.markdown if arguments.markdown else verdict_tables.text
        sys.stdout.write(render(ordered, notes, arguments.threshold, everything=arguments.all))
    failing = (*REGRESSIONS, "unclear") if arguments.strict else REGRESSIONS
    return 1 if any(verdict.verdict in failing for verdict in ordered) else 0

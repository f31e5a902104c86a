"""Checking a YAML file for what Hydra would misread, or would refuse without naming the file."""

import re
from pathlib import Path

import yaml

from flopline.errors import BadInput

OCTAL = re.compile(r"0+[1-7][0-7]+")  # With one digit after its zeros, a number is the same in octal.
MAX_DEPTH = 20  # OmegaConf recurses several times for each level.


def check_yaml(file: Path) -> None:
    try:
        text = file.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{file}, line {line}: this is not valid YAML in UTF-8; save the file as UTF-8") from None
    if conflict := re.search(r"^<{7} ", text, re.MULTILINE):
        line = text.count("\n", 0, conflict.start()) + 1
        raise BadInput(f"{file}, line {line}: Git has left a merge conflict here")
    open_anchors: list[str | None] = []  # For each list or mapping around the present place, its anchor.
    try:
        for event in yaml.parse(text):
            if problem := _problem(event, open_anchors):
                assert event.start_mark
                raise BadInput(f"{file}, line {event.start_mark.line + 1}: {problem}")
            if isinstance(event, yaml.CollectionStartEvent):
                open_anchors.append(event.anchor)
            elif isinstance(event, yaml.CollectionEndEvent):
                open_anchors.pop()
    except yaml.MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise BadInput(f"{file}{place}: this is not valid YAML: {cause}") from None
    except yaml.YAMLError as error:
        raise BadInput(f"{file} is not valid YAML in UTF-8: {str(error).splitlines()[0]}") from None


def _problem(event: yaml.Event, open_anchors: list[str | None]) -> str | None:
    is_text = isinstance(event, yaml.ScalarEvent) and event.value
    if not open_anchors and (is_text or isinstance(event, yaml.SequenceStartEvent)):
        return "the file must hold keys with values, such as `threads: 1`"
    if isinstance(event, yaml.AliasEvent) and event.anchor in open_anchors:
        return f"*{event.anchor} is used inside &{event.anchor}, so it would contain itself"
    if isinstance(event, yaml.ScalarEvent) and not event.style and OCTAL.fullmatch(event.value):
        return (
            f"YAML reads {event.value} as the octal number {int(event.value, 8)}; "
            f"write {int(event.value)}, or put it in quotes if it is text"
        )
    return f"it is nested more than {MAX_DEPTH} deep" if len(open_anchors) > MAX_DEPTH else None

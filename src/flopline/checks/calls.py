"""The checks that make single calls."""

from flopline.checks import outputs
from flopline.checks.edges import Edge
from flopline.checks.gradients import Incoming
from flopline.checks.subject import Subject


def first_call(subject: Subject) -> None:
    """Judge the kernel's very first call, on ordinary random values."""
    while subject.first_returned:
        # The kernel has no preparation, so it has been called already. It may have tuned itself in that call.
        subject.verify_and_poison(subject.answer(subject.first_returned.pop()))
    with subject.device.first_call():
        seconds, returned = subject.time_call()
    output = subject.answer(returned)
    subject.verify(output)
    if subject.is_first_round:
        subject.details |= subject.problem.details(outputs.mapped(subject.device.download, output))
    subject.poison(output)
    subject.samples = [seconds]


def last_timed_call(subject: Subject) -> None:
    """Judge the last of the timed calls, which shows an output that is not cleared or state that builds up."""
    subject.verify_and_poison(subject.output)


def new_values(subject: Subject) -> None:
    """Give the operands new values, which shows an answer that was computed in preparation."""
    subject.use_new_values()
    # The replays go first, or an ordinary call could leave them a result that they do not compute themselves.
    for replay in subject.replays:
        subject.verify_replay(replay)
    subject.seconds_with_new_values, output = subject.call_between_checks()
    subject.verify_and_poison(output)
    subject.reuses_output = outputs.addresses(output)[:1] == outputs.addresses(subject.output)[:1]
    subject.output = None


def two_forward_passes(subject: Subject) -> None:
    """Make a second forward pass, on other values, before the backward pass of the first."""
    if subject.effects.has_gradients:
        with subject.other_values():
            forward, backward = subject.second_instance()
        first, second = subject.call_forward(), forward()
        output = subject.answer(first)
        subject.verify_and_poison(output)
        backward(second)
        subject.put_back()


def with_incoming(subject: Subject, kind: Incoming) -> None:
    """Send the backward pass gradients as autograd may: expanded from a scalar, transposed, or zero but for one row."""
    if subject.effects.has_gradients:
        subject.use_incoming(kind)
        _, output = subject.call_once()
        subject.verify_if_fair(output)
        subject.poison(output)
        subject.use_incoming("random")


def on_edge_values(subject: Subject, edge: Edge) -> None:
    """Check one call on a kind of edge values, and note that kind if it gave a verdict.

    The errors are not recorded, since a result's error is that of the values on which it was timed.
    """
    checked = subject.details.setdefault("edge_values", [])
    if subject.use_edge_values(edge):
        _, output = subject.call_between_checks()
        if subject.verify_if_fair(output):
            checked.append(edge.name)
        subject.poison(output)

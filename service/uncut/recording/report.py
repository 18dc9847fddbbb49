"""What a rerun says before it starts, and when it is over. No I/O."""

import difflib
import itertools
from collections.abc import Iterator

from uncut.recording.comparison import Comparison, Difference
from uncut.recording.original import Original
from uncut.recording.recorder import Recorded
from uncut.recording.rerun import Plan, Rerun

_SHOWN_LINES = 30
_SHOWN_CHARACTERS = 200
_SHOWN_PAIRS = 3
# Comparing takes time by the square of this.
_COMPARED_LINES = 500


def announcement(original: Original, plan: Plan, place: str) -> list[str]:
    served = sum(map(plan.serves, original.calls))
    command = original.command_line[:_SHOWN_CHARACTERS]
    lines = [
        f"Rerunning {original.trial.key}, which was recorded with: {command}",
        f"{served} of its {len(original.calls)} model calls will be answered from the record, "
        f"and the agent will really run their tool calls in {place}.",
    ]
    if plan.goes_live:
        model = f"the real model {plan.model}" if plan.model else "the real model"
        lines.append(f"Call {plan.stop_at} and all later ones go to {model}.")
    elif plan.stop_at:
        lines.append(f"It stops before call {plan.stop_at}.")
    if original.start is None:
        lines.append("The trial ran in no Git work tree, so its starting state cannot be checked.")
    return lines


def is_reproduced(original: Original, rerun: Rerun, recorded: Recorded) -> bool:
    """As far as the rerun was to follow the record. Tool results are reported, and not judged."""
    findings = rerun.findings
    if findings.unanswered or rerun.never_asked:
        return False
    return bool(findings.live or findings.has_reached_stop) or not _ends_apart(original, recorded)


def _ends_apart(original: Original, recorded: Recorded) -> bool:
    before, now = original.ending and original.ending.state, recorded.final_state
    return bool(before and now and before.identity != now.identity)


def report(original: Original, rerun: Rerun, recorded: Recorded) -> Iterator[str]:
    findings = rerun.findings
    yield f"Model calls: {findings.served} served from the record, {findings.live} live."
    if findings.unanswered:
        request, nearest = findings.unanswered
        yield "Stopped: the record has no answer to this request."
        yield from _indented(request.splitlines())
        if nearest:
            yield f"The nearest recorded request is that of model call {nearest.number}:"
            yield from _indented(str(nearest.question).splitlines())
    elif rerun.never_asked:
        yield f"The agent never made these recorded calls: {str(rerun.never_asked)[1:-1]}."
    if findings.has_reached_stop:
        yield "Stopped as asked. The work tree is as that call would have found it."
    yield from _inputs(rerun.comparison)
    for old, new in rerun.renames.new_ids.items():
        yield f"In the served replies, the id {old.decode()} became {new.decode()}."
    if not (findings.unanswered or findings.has_reached_stop):
        yield from _ending(original, recorded)


def _inputs(found: Comparison) -> Iterator[str]:
    firsts = {"model, settings or tools": found.setup, "instructions or context": found.context}
    for what, difference in firsts.items():
        if difference:
            yield f"The {what} of model call {difference.number} differ:"
            yield from _compared(difference)
    for what, differences in {"Messages": found.messages, "Tool results": found.results}.items():
        if differences:
            first = min(differences, key=lambda difference: difference.number)
            title = " ".join(first.title.split())
            yield f"{what}: {len(differences)} really different."
            yield f"The first is {title}, as model call {first.number} was given it:"
            yield from _compared(first)
    if not found.results:
        yield "Tool results: no real difference."
    if found.volatile:
        pairs = list(dict.fromkeys(itertools.chain.from_iterable(found.volatile)))
        yield f"Different only in ids, process numbers or times: {len(found.volatile)}, as in"
        yield from _indented([f"{old!r} -> {new!r}" for old, new in pairs[:_SHOWN_PAIRS]])


def _ending(original: Original, recorded: Recorded) -> Iterator[str]:
    ending, state = original.ending, recorded.final_state
    if ending and ending.exit_code not in (None, recorded.exit_code):
        yield f"Exit code: {recorded.exit_code}, and the original's was {ending.exit_code}."
    if not (ending and ending.state and state):
        yield "Final state: not recorded, so it cannot be compared."
    elif _ends_apart(original, recorded):
        yield "Final state: different."
        yield from _compared(Difference(0, "", ending.state.text, state.text))
    elif state.unread:
        yield "Final state: the same, but these are compared only by name and size:"
        yield from _indented(state.unread)
    else:
        yield "Final state: the same."


def _compared(difference: Difference) -> Iterator[str]:
    """From just before the first line that differs."""
    old, new = difference.recorded.split("\n"), difference.now.split("\n")
    same = sum(1 for _ in itertools.takewhile(lambda p: p[0] == p[1], zip(old, new, strict=False)))
    shown = slice(max(same - 2, 0), same + _COMPARED_LINES)
    lines = difflib.unified_diff(old[shown], new[shown], "recorded", "rerun", n=2, lineterm="")
    yield from _indented([line for line in lines if not line.startswith("@@")])


def _indented(lines: list[str]) -> Iterator[str]:
    """So that the agent's text cannot pose as a line of the report."""
    for line in lines[:_SHOWN_LINES]:
        yield f"  | {line[:_SHOWN_CHARACTERS]}{'…' * (len(line) > _SHOWN_CHARACTERS)}"
    if len(lines) > _SHOWN_LINES:
        yield "  | …"

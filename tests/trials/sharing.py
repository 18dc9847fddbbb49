"""Builds requests in which several trials or sessions travel together."""

import itertools

from tests.support.records import any_value, key_values
from tests.trials.support import START_NS, Run, said

_ticks = itertools.count()


def session_log(session, text, trial=None, event="gen_ai.user.message"):
    """A log record with no trace id, as a coding agent's command line sends."""
    ids = {"session.id": session, "eval.trial.id": trial}
    return {
        "time_unix_nano": START_NS + next(_ticks),
        "event_name": event,
        "body": any_value({"content": text} if event else text),
        "attributes": key_values({key: value for key, value in ids.items() if value}),
    }


def harness(count, run="r", conversations=False):
    """A root span with the run id. Under it, each trial has a span with its id, and one call."""
    built = Run({"eval.run.id": run} if run else {})
    for name in (f"t{number}" for number in range(count)):
        ids = {"eval.trial.id": name} | ({"session.id": f"c-{name}"} if conversations else {})
        agent = built.add(ids, name="agent")
        reply = said("assistant", f"Answer {name}")
        call = built.chat([said("user", f"Task {name}")], reply, parent=agent)
        agent.end_time_unix_nano = call.end_time_unix_nano + 1
    return built

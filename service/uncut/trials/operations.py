"""What the CLI and the API can ask of this package."""

from dataclasses import replace
from typing import Any, get_args

from uncut.access.tokens import Scope
from uncut.artifacts.identity import Identity
from uncut.artifacts.layout import Label
from uncut.clock import now_ms
from uncut.errors import UsageError
from uncut.operations import Operation, Session, operation
from uncut.trials.filter import Filters, began
from uncut.trials.model import (
    Diff,
    Manifest,
    Replay,
    RequestFormat,
    Status,
    Trial,
    TrialList,
    TrialSummary,
)

# The readers are imported where they are used, which keeps the server's start quick.


@operation("GET", "/v1/trials", Scope.READ)
def list_trials(
    session: Session,
    run: str | None = None,
    trial_id: str | None = None,
    service: str | None = None,
    model: str | None = None,
    since: str | None = None,
    until: str | None = None,
    coverage: Status | None = None,
    limit: int | None = None,
    offset: int = 0,
    refresh: bool = False,
) -> TrialList:
    """The trials that match every filter, newest first, killed and unreadable ones included.

    `since` and `until` take a date or a duration such as 12h. `refresh` verifies each trial again.
    """
    from uncut.trials.catalog import Catalog

    if offset < 0 or (limit or 0) < 0:
        raise UsageError("limit and offset cannot be negative")
    matches = Filters(run, trial_id, service, model, since, until, coverage).matcher(now_ms())
    asked = Identity(run, trial_id).labels()
    trials = Catalog(session.archive, session.tenant, session.data_dir).summaries(refresh, asked)
    for label in asked:
        _name_unreadable(session, trials, f"{label.kind}_id", label)
    matching = sorted(filter(matches, trials), key=lambda t: (began(t), t.key), reverse=True)
    return TrialList(matching[offset:][:limit], len(matching))


def _name_unreadable(session: Session, trials: list[TrialSummary], name: str, label: Label) -> None:
    """A trial whose ids cannot be read still has its pointers, and must stay in its run."""
    unnamed = [t for t in trials if getattr(t, name) is None and t.status != "complete"]
    if unnamed:
        pointed = {trace.id.hex() for trace in session.archive.find(session.tenant, label)}
        for trial in unnamed:
            if pointed.intersection(trial.trace_ids):
                setattr(trial, name, label.value)


@operation("GET", "/v1/trials/{trial:text}", Scope.READ)
def get_trial(session: Session, trial: str, run: str | None = None) -> Trial:
    """One trial in full. `trial` is a trace id, a unique prefix of one, or a trial id."""
    from uncut.trials.load import load_trial

    return load_trial(session.archive, session.tenant, trial, run)


@operation("GET", "/v1/manifests/{trial:text}", Scope.READ)
def get_manifest(session: Session, trial: str, run: str | None = None) -> Manifest:
    """What produced a trial. What was not recorded is null."""
    return get_trial(session, trial, run).manifest


@operation("GET", "/v1/diffs/{trial:text}", Scope.READ)
def diff_trials(
    session: Session, trial: str, other: str, run: str | None = None, other_run: str | None = None
) -> Diff:
    """Where two trials' manifests and trajectories part. `other_run` defaults to `run`."""
    from uncut.trials.diff import compare

    return compare(get_trial(session, trial, run), get_trial(session, other, other_run or run))


@operation("GET", "/v1/replays/{trial:text}", Scope.READ)
def replay_step(
    session: Session,
    trial: str,
    step: int,
    run: str | None = None,
    format: RequestFormat | None = None,
) -> Replay:
    """What the model saw at call `step`, counted from 1, as an OpenAI or Anthropic request."""
    from uncut.transcript.replay import replay
    from uncut.trials.load import load

    if format not in (None, *get_args(RequestFormat)):
        raise UsageError("format must be openai or anthropic")
    loaded = load(session.archive, session.tenant, trial, run)
    return replay(replace(loaded.transcript, coverage=loaded.trial.coverage), step, format)


OPERATIONS: list[Operation[..., Any]] = [
    list_trials,
    get_trial,
    get_manifest,
    diff_trials,
    replay_step,
]

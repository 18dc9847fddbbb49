"""The filter by which every command, route and page chooses trials."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, get_args

from uncut import units
from uncut.clock import iso_time
from uncut.errors import UsageError
from uncut.trials.model import Status, TrialSummary


def _described(text: str, **more: object) -> Any:
    return field(default=None, metadata={"help": text, **more})


@dataclass
class Filters:
    """A trial must match every field that is set. Queues store it, so field names never change."""

    run: str | None = _described("Only this run.")
    trial_id: str | None = _described("Only this trial id.")
    service: str | None = _described("Only this service.name.")
    model: str | None = _described("Only trials that asked for, or were answered by, this model.")
    since: str | None = _described("Started at or after: 12h, or 2027-01-31.", metavar="TIME")
    until: str | None = _described("Started before this time.", metavar="TIME")
    coverage: str | None = _described("Only trials with this coverage.", choices=get_args(Status))

    def __str__(self) -> str:
        return ", ".join(f"{name} {value}" for name, value in self.given().items()) or "all runs"

    def given(self) -> dict[str, Any]:
        """The filters that are set. A subclass's own fields are left out."""
        values = {item.name: getattr(self, item.name) for item in fields(Filters)}
        return {name: value for name, value in values.items() if value is not None}

    def matcher(self, now_ms: int) -> Callable[[TrialSummary], bool]:
        """Durations count back from `now_ms`. Raises `UsageError` for a value that is not valid."""
        if self.coverage not in (None, *get_args(Status)):
            raise UsageError("coverage must be complete or coverage_incomplete")
        earliest = _moment("since", self.since, now_ms)
        latest = _moment("until", self.until, now_ms)
        return lambda trial: (
            self.run in (None, trial.run_id)
            and self.trial_id in (None, trial.trial_id)
            and self.service in (None, trial.service)
            and (self.model is None or self.model in trial.models)
            and self.coverage in (None, trial.status)
            and (earliest is None or began(trial) >= earliest)
            and (latest is None or began(trial) < latest)
        )


def began(trial: TrialSummary) -> str:
    """When it started, or else when it was received, as text that sorts by time."""
    return trial.started_at or trial.received_at.replace("Z", ".000Z")


def _moment(name: str, text: str | None, now_ms: int) -> str | None:
    if text is None:
        return None
    try:
        moment_ms = max(units.parse_time_ms(text, now_ms, -1), 0)
        return iso_time(moment_ms).replace("Z", f".{moment_ms % 1000:03d}Z")
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{name}: {error}") from None

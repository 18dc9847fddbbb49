"""`uncut.open(...)`: stored trials from Python, with the answers that the CLI and the API give."""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Unpack

from uncut.app.client import Client
from uncut.app.methods import Sweeps, TrialFilters, trial_key
from uncut.artifacts.layout import check_tenant
from uncut.artifacts.refs import Ref
from uncut.cli.target import Target
from uncut.errors import UsageError
from uncut.trials import operations
from uncut.trials.model import Diff, Manifest, Replay, RequestFormat, Trial, TrialSummary


class Filters(TrialFilters, total=False):
    limit: int


class Reader(Sweeps):
    """Wherever a trial is named, a trace id, a prefix of one, a trial id or a summary will do."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._target = target

    def trials(self, **filters: Unpack[Filters]) -> list[TrialSummary]:
        """Newest first, killed and unreadable ones included."""
        plain = {k: v.isoformat() if isinstance(v, datetime) else v for k, v in filters.items()}
        return self._target.call(operations.list_trials, **plain).trials  # type: ignore[arg-type]

    def trial(self, trial: str | Trial | TrialSummary, run: str | None = None) -> Trial:
        """Raises `OutcomeError` if none of it can be read. Check `is_complete` before judging."""
        return self._target.call(operations.get_trial, trial_key(trial), run)

    def read(self, **filters: Unpack[Filters]) -> Iterator[Trial]:
        """The matching trials in full, one at a time."""
        return map(self.trial, self.trials(**filters))

    def manifest(self, trial: str | Trial | TrialSummary, run: str | None = None) -> Manifest:
        return self._target.call(operations.get_manifest, trial_key(trial), run)

    def diff(
        self,
        trial: str | Trial | TrialSummary,
        other: str | Trial | TrialSummary,
        run: str | None = None,
        other_run: str | None = None,
    ) -> Diff:
        return self._target.call(
            operations.diff_trials, trial_key(trial), trial_key(other), run, other_run
        )

    def replay(
        self,
        trial: str | Trial | TrialSummary,
        step: int,
        run: str | None = None,
        format: RequestFormat | None = None,
    ) -> Replay:
        """What the model saw at call `step`, counted from 1, as a request."""
        return self._target.call(operations.replay_step, trial_key(trial), step, run, format)

    def fetch(self, ref: str) -> bytes:
        """The verified bytes that a ref names."""
        if self._target.client:
            return self._target.client.fetch(ref)
        return self._target.session.archive.fetch(Ref.parse(ref))


def open(
    store: str | os.PathLike[str] | None = None,
    *,
    server: str | None = None,
    token: str | None = None,
    tenant: str | None = None,
    data_dir: str | os.PathLike[str] | None = None,
) -> Reader:
    """Opens `s3://bucket/prefix` or a directory, or a running server.

    What is not given comes from UNCUT_STORE, UNCUT_SERVER, UNCUT_TOKEN, UNCUT_TENANT and
    UNCUT_DATA_DIR, and then from the CLI's defaults.
    """

    def setting(name: str) -> str | None:
        return os.environ.get(f"UNCUT_{name}") or None

    if store is None and server is None:
        store, server = setting("STORE"), setting("SERVER")
    if store is not None and server is not None:
        raise UsageError("give store or server, not both")
    tenant, data_dir = tenant or setting("TENANT"), data_dir or setting("DATA_DIR")
    target = Target(
        None if store is None else os.fspath(store),
        server,
        tenant and check_tenant(tenant),
        Path(data_dir) if data_dir else None,
    )
    if server and token:
        target.client = Client(server, token, tenant)
    return Reader(target)

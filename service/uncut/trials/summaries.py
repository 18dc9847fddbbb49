"""Reads streams for the catalog, and keeps only what a listing shows."""

from collections.abc import Mapping, Sequence

from uncut.artifacts.archive import Archive, StoredTrace
from uncut.artifacts.identity import Part
from uncut.artifacts.layout import NEVER, SegmentName, Trace
from uncut.errors import Outcome, OutcomeError
from uncut.trials.catalog_file import Reading, Row
from uncut.trials.load import build
from uncut.trials.shares import Share, Shares, read_shares, share_of


def summarize(
    archive: Archive,
    listed: Mapping[Trace, Sequence[SegmentName]],
    trial: Sequence[Part] | None,
    began_ms: int,
) -> Reading:
    """A row for `trial`, or without one, a row for each part of the one stream in `listed`."""
    streams = {stream: _read(archive, stream, names) for stream, names in listed.items()}
    changes = [name.expires_ms for names in listed.values() for name in names]
    readable = [shares for shares in streams.values() if isinstance(shares, Shares)]
    trials = [trial] if trial else [[part] for shares in readable for part in shares.by_part]
    rows, outcomes, is_damaged = [], set[Outcome](), False
    for parts in trials:
        shares = {part: share_of(streams[part.stream], part) for part in parts}
        loaded = build(archive, shares)
        changes.append(loaded.at_risk_from_ms or NEVER)
        own = {error.outcome for error in loaded.failures}
        outcomes |= own
        if loaded.is_unreadable and own == {Outcome.ERASED}:
            continue
        present = [share for share in shares.values() if isinstance(share, Share)]
        is_damaged |= any(share.stored.is_damaged for share in present)
        identity = present[0].identity.hashed() if present[0].stored.segments else None
        written_ms = present[0].stored.first_written_ms
        rows.append(Row(loaded.trial.summary(), loaded.is_housekeeping, identity, written_ms))
    return Reading(
        rows,
        min((moment for moment in changes if moment > began_ms), default=None),
        bool(rows) and outcomes <= {Outcome.EXPIRED} and all(listed.values()),
        is_damaged,
        min(
            (name.written_ms for shares in readable for name in shares.first.stored.failures),
            default=0,
        ),
    )


def _read(archive: Archive, stream: Trace, names: Sequence[SegmentName]) -> Shares | OutcomeError:
    try:
        # One that seemed lost is listed again: a pointer may arrive before its segment.
        return read_shares(archive, stream, names or None)
    except OutcomeError as error:
        if error.outcome is Outcome.ERASED:
            return error
        name = names[0] if names else SegmentName(stream, 0, NEVER, b"")
        return Shares.whole(StoredTrace(stream, [], [], {name: error}))

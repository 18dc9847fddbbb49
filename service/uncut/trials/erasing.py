"""Works out what erasing a name would remove, and whether that is more than was named."""

from dataclasses import dataclass

from uncut.artifacts.archive import Archive
from uncut.artifacts.identity import Identity, Part, streams_of
from uncut.artifacts.layout import Trace
from uncut.errors import UsageError
from uncut.trials.resolve import Match, Resolver
from uncut.trials.shares import Share


@dataclass(frozen=True)
class Piece:
    """One trial's records in one stream. Its ids are null where they cannot be read."""

    key: str
    run_id: str | None
    trial_id: str | None
    conversation_id: str | None
    records: int


@dataclass(frozen=True)
class ErasurePlan:
    """What an erasure would remove. `joined` and `sharing` are what lies past the name."""

    # The streams that would go. Their later records would be dropped.
    trace_ids: list[str]
    named: list[Piece]
    # The rest of the trial, which only a conversation id joins to what was named.
    joined: list[Piece]
    # Other trials' records in the same streams.
    sharing: list[Piece]
    # Why it would be refused, with the way forward.
    refusal: str | None = None


def plan_erasure(
    archive: Archive, tenant: str, name: str, run: str | None, widen: bool, only: bool
) -> tuple[ErasurePlan, list[Trace], set[str]]:
    """The plan, its streams, and the ties by which streams that are uploaded late go too."""
    if widen and only:
        raise UsageError("give --widen or --only, not both")
    resolver = Resolver(archive, tenant)
    match = resolver.match(name, run)
    # The id of a shared stream names no one trial in it.
    trial = [] if match.is_shared_stream else resolver.only_trial(name, match)
    named = _named(resolver, match, trial)
    joined = [] if only else [part for part in trial if part not in named]
    going = [part for part in trial if part in named or not only]
    streams = streams_of(going or match.parts)
    present = [part for stream in streams for part in resolver.parts(stream)]
    resolver.require_reachable(present)
    own = set(trial)
    sharing = [part for part in present if part not in own or (only and part not in named)]

    def pieces(parts: list[Part]) -> list[Piece]:
        shares = ((part, resolver.share(part)) for part in parts)
        return [_piece(part, share) for part, share in shares if isinstance(share, Share)]

    beyond = pieces(joined), pieces(sharing)
    plan = ErasurePlan(
        [stream.id.hex() for stream in streams],
        pieces([part for part in trial if part in named]),
        *beyond,
        None if widen else _refusal(name, *beyond),
    )
    identities = (resolver.identity(part) for part in going)
    return plan, streams, {tie for ids in identities for tie in _ties(ids, match, widen)}


def _named(resolver: Resolver, match: Match, trial: list[Part]) -> set[Part]:
    """The parts that fit the name, and those with the same trial id.

    A conversation id reaches no further unless it is the name: unrelated runs often have the same.
    """
    fitting = set(match.parts).intersection(trial)
    ids = {resolver.identity(part).trial for part in fitting} - {None}
    return fitting.union(part for part in trial if resolver.identity(part).trial in ids)


def _ties(identity: Identity, match: Match, widen: bool) -> list[str]:
    if identity.trial or widen:
        return identity.ties()
    named = [match.label.value] if match.label and match.label.kind == "conversation" else []
    return identity._replace(conversations=tuple({*named} & {*identity.conversations})).ties()


def _piece(part: Part, share: Share) -> Piece:
    run, trial, conversations = share.identity
    return Piece(part.key, run, trial, next(iter(conversations), None), len(share.stored.records))


def _refusal(name: str, joined: list[Piece], sharing: list[Piece]) -> str | None:
    if sharing:
        return (
            f"erasing {name!r} would also erase other trials' records, because a stream is "
            "erased whole; --widen erases them too"
        )
    if joined:
        return (
            f"erasing {name!r} would also erase streams that only have a conversation id in "
            "common with it; --widen erases them too, and --only leaves them"
        )
    return None


def describe(plan: ErasurePlan, most: int | None = None) -> list[str]:
    """Lines for a person. `most` limits each of the lists."""
    lines = []
    for heading, pieces in (
        ("Named:", plan.named),
        ("Joined to it by a conversation id:", plan.joined),
        ("Other trials in the same streams:", plan.sharing),
    ):
        lines += [heading] if pieces else []
        for piece in pieces[:most]:
            ids = {"run": piece.run_id, "trial": piece.trial_id}
            ids["conversation"] = piece.conversation_id
            shown = "".join(f"  {kind} {value!r}" for kind, value in ids.items() if value)
            lines.append(f"  {piece.key}{shown}  readable records: {piece.records:,}")
        if most is not None and len(pieces) > most:
            lines.append(f"  and {len(pieces) - most:,} more, which --dry-run lists")
    return lines

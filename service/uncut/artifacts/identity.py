"""What a trial is: which streams form one, which streams hold several, and its key. No I/O.

Listing, lookup, holds, erasure and gc all decide it here. Pointers keep only hashes of ids, so
identities are compared in their `hashed` form.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from uncut.artifacts.layout import MAX_LABELS, Label, Trace, hash_id
from uncut.errors import UsageError

NAME_DIGITS = 12
KEY_PATTERN = rf"[0-9a-f]{{32}}(?:-[0-9a-f]{{{NAME_DIGITS}}})?"
_K = TypeVar("_K")


class Part(NamedTuple):
    """One trial's share of a stream. It has a name only if the stream holds several trials."""

    stream: Trace
    name: str = ""

    @property
    def key(self) -> str:
        """A trial's key is that of its first part."""
        return f"{self.stream.id.hex()}-{self.name}" if self.name else self.stream.id.hex()

    @classmethod
    def from_key(cls, tenant: str, key: str) -> "Part":
        if not re.fullmatch(KEY_PATTERN, key):
            raise UsageError("this is not a trial's key; `uncut trials --json` gives the keys")
        return cls(Trace(tenant, bytes.fromhex(key[:32])), key[33:])


class Identity(NamedTuple):
    """The ids that a part showed. Of several run or trial ids, the first counts."""

    run: str | None = None
    trial: str | None = None
    conversations: tuple[str, ...] = ()

    @classmethod
    def of(cls, labels: Iterable[Label]) -> "Identity":
        values = _by_kind(labels)
        run, trial = (next(iter(values[kind]), None) for kind in ("run", "trial"))
        return cls(run, trial, tuple(values["conversation"]))

    def labels(self) -> list[Label]:
        pairs = [("run", self.run), ("trial", self.trial)]
        pairs += [("conversation", value) for value in self.conversations]
        return [Label(kind, value) for kind, value in pairs if value is not None]

    @property
    def is_named(self) -> bool:
        """A trial id alone joins nothing: every run has a `trial-0412`."""
        return self.run is not None and self.trial is not None

    def hashed(self) -> "Identity":
        run, trial = (value and hash_id(value) for value in self[:2])
        return Identity(run, trial, tuple(map(hash_id, self.conversations)))

    def ties(self) -> list[str]:
        """Parts that have a tie in common are in one trial, whatever else the store holds."""
        ids = f"{self.run or ''}-{self.trial or ''}"
        return [ids] if self.is_named else [f"{ids}-{value}" for value in self.conversations]


def label_of_tie(tie: str) -> Label:
    """A hashed id that every part with this tie shows."""
    _, trial, conversation = [*tie.split("-"), "", ""][:3]
    return Label("conversation", conversation) if conversation else Label("trial", trial)


def _by_kind(labels: Iterable[Label]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = defaultdict(list)
    for kind, value in dict.fromkeys(labels):
        values[kind].append(value)
    return values


def may_be_shared(stream: Trace, labels: Collection[Label]) -> bool:
    """Whether only its records can tell that the stream holds a single trial."""
    if stream.is_session or len(labels) < 2:
        return False
    values = _by_kind(labels)
    runs, trials, conversations = (len(values[kind]) for kind in ("run", "trial", "conversation"))
    return (
        trials > 1
        or runs > 1
        # The first release put all of a request's sessions in one stand-in.
        or (stream.is_stand_in and trials + conversations > 1)
        or runs + trials + conversations >= MAX_LABELS
    )


def name_parts(stream: Trace, owners: Sequence[Identity]) -> list[Part]:
    """The parts of a shared stream, for the hashed ids of its trials in order of arrival."""
    parts: dict[Part, None] = {}
    for run, trial, conversations in owners:
        # The run is left out if it can be, since it often arrives last, on the root span.
        own = trial or next(iter(conversations), hash_id(""))
        part = Part(stream, own[:NAME_DIGITS])
        while part in parts:
            own = hash_id(f"{run}-{trial}-{own}")
            part = Part(stream, own[:NAME_DIGITS])
        parts[part] = None
    return list(parts)


def possible_parts(
    stream: Trace, labels: Iterable[Label], runs_elsewhere: Callable[[str], Collection[str]]
) -> dict[Part, Identity]:
    """What a stream may hold, going by the hashed labels of its pointers and not by its records.

    Pointers do not say which ids went together, so in a shared stream each trial id and each
    conversation id stands alone. `runs_elsewhere` gives a trial id's runs in other streams.
    """
    values = _by_kind(labels)
    runs, trials, conversations = values["run"], values["trial"], values["conversation"]
    has_several = (
        len(trials) > 1
        or (len(runs) > 1 and len(trials) + len(conversations) > 1)
        or (stream.is_stand_in and len(conversations) > 1)
    )
    if stream.is_session or not has_several:
        run, trial = min(runs, default=None), min(trials, default=None)
        return {Part(stream): Identity(run, trial, tuple(conversations))}
    owners: list[Identity] = []
    shown = set(runs)
    for trial in trials:
        own = runs if len(runs) < 2 else sorted(shown.intersection(runs_elsewhere(trial)))
        owners += [Identity(run, trial) for run in own] or [Identity(None, trial)]
    owners += [Identity(None, None, (value,)) for value in conversations]
    return dict(zip(name_parts(stream, owners), owners, strict=True))


def with_unread(
    read: Mapping[Part, Identity], possible: Mapping[Part, Identity]
) -> dict[Part, Identity]:
    """The parts of a damaged stream: those that were read, and those that only pointers show."""
    if not read:
        return dict(possible)
    if not any(part.name for part in (*read, *possible)):
        return {
            part: Identity.of([*read[part].labels(), *possible[part].labels()]) for part in read
        }
    seen = {label for identity in read.values() for label in identity.labels()}
    unread = {
        part: identity
        for part, identity in possible.items()
        if part.name and identity.labels()[-1] not in seen
    }
    return unread | dict(read)


def seniority(part: Part, written_ms: int) -> tuple[bool, int, Part]:
    """Sorts a trial's parts. The first gives its key. `written_ms` is 0 if nothing is left."""
    return not written_ms or part.stream.is_stand_in, written_ms, part


def without_earlier_erasures(
    parts: Sequence[Part], written_ms: Mapping[Part, int], erased_ms: Callable[[Trace], int]
) -> list[Part]:
    """Leaves out what was erased before the rest began, because a trial that is run again is new.

    An erased session stays, since its later records are dropped. `written_ms` has the parts that
    are not erased.
    """
    began_ms = min(written_ms[part] for part in parts if part in written_ms)
    return [
        part
        for part in parts
        if part in written_ms or part.stream.is_session or erased_ms(part.stream) >= began_ms
    ]


def streams_of(parts: Iterable[Part]) -> list[Trace]:
    return list(dict.fromkeys(part.stream for part in parts))


def agree(identities: Iterable[Identity]) -> bool:
    pairs = {identity[:2] for identity in identities}
    return all(len({pair[part] for pair in pairs} - {None}) <= 1 for part in (0, 1))


def group(identities: Mapping[_K, Identity]) -> list[list[_K]]:
    """A conversation that spans several runs or trials joins only parts with the same ids."""
    groups: list[list[_K]] = []
    for linked in _connected(identities):
        if len(linked) == 1 or agree(identities[key] for key in linked):
            groups.append(linked)
            continue
        alike: dict[object, dict[_K, Identity]] = defaultdict(dict)
        for key in linked:
            alike[identities[key][:2]][key] = identities[key]
        groups += [found for part in alike.values() for found in _connected(part)]
    return groups


def _connected(identities: Mapping[_K, Identity]) -> list[list[_K]]:
    def links(key: _K) -> tuple[object, ...]:
        identity = identities[key]
        return (identity[:2], *identity[2]) if identity.is_named else identity[2]

    sharing = defaultdict(list)
    for key in identities:
        for link in links(key):
            sharing[link].append(key)
    groups, placed = [], set()
    for first in identities:
        if first in placed:
            continue
        placed.add(first)
        members = [first]
        for key in members:  # which grows
            for link in links(key):
                joining = [other for other in sharing.pop(link, ()) if other not in placed]
                placed.update(joining)
                members += joining
        groups.append(members)
    return groups

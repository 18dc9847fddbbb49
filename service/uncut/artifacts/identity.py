"""Which traces form one trial. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from uncut.artifacts.layout import Label, Trace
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
    """The ids that a trace showed. Of several run or trial ids, the first counts."""

    run: str | None = None
    trial: str | None = None
    conversations: tuple[str, ...] = ()

    @classmethod
    def of(cls, labels: Iterable[Label]) -> "Identity":
        values: dict[str, list[str]] = defaultdict(list)
        for kind, value in dict.fromkeys(labels):
            values[kind].append(value)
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


def agree(identities: Iterable[Identity]) -> bool:
    pairs = {identity[:2] for identity in identities}
    return all(len({pair[part] for pair in pairs} - {None}) <= 1 for part in (0, 1))


def group(identities: Mapping[_K, Identity]) -> list[list[_K]]:
    """A conversation that spans several runs or trials joins only traces with the same ids."""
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

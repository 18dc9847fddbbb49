"""What pointers tell a listing: which traces should be there, and hashes of their ids."""

from collections import defaultdict
from collections.abc import Iterable

from uncut.artifacts import layout
from uncut.artifacts.identity import Identity
from uncut.artifacts.layout import Label, Pointer, has_expired
from uncut.clock import now_ms
from uncut.store import Store


class Pointers:
    def __init__(self, store: Store, tenant: str) -> None:
        self._store, self._tenant = store, tenant
        self._prefix = layout.pointers_prefix(tenant)
        # By trace id. They are parsed only for the few traces that cannot be read.
        self._keys: dict[str, list[str]] = defaultdict(list)

    def list_kind(self, kind: str) -> None:
        self._list(f"{self._prefix}{kind}/")

    def list_label(self, label: Label) -> None:
        self._list(label.pointers_prefix(self._tenant))

    def _list(self, prefix: str) -> None:
        for key, _ in self._store.list(prefix):
            self._keys[key.rpartition("/")[2][:32]].append(key)

    def has_trial_ids_beyond(self, identities: Iterable[Identity]) -> bool:
        """Far cheaper than listing trial pointers, which have a folder each."""
        known = {trial for run, trial, conversations in identities if run or conversations}
        hashes = {layout.hash_id(trial) for trial in known if trial}
        return not hashes.issuperset(self._store.folders(f"{self._prefix}trial/"))

    def expected_beyond(self, trace_ids: Iterable[str]) -> list[str]:
        """The other traces that an unexpired pointer leads to."""
        now = now_ms()
        return [
            trace_id
            for trace_id in sorted(self._keys.keys() - trace_ids)
            if any(not has_expired(found.expires_ms, now) for found in self._of(trace_id).values())
        ]

    def identity(self, trace_id: str, names: dict[Label, str]) -> Identity:
        """An id that `names` lacks stays a hash, which is enough to join traces."""
        hashed = map(layout.hashed_label, self._of(trace_id))
        return Identity.of(Label(label.kind, names.get(label, label.value)) for label in hashed)

    def _of(self, trace_id: str) -> dict[str, Pointer]:
        keys = self._keys.get(trace_id, ())
        return {key: found for key in keys if (found := Pointer.from_key(key))}


def names_by_hash(labels: Iterable[Label]) -> dict[Label, str]:
    return {Label(kind, layout.hash_id(value)): value for kind, value in set(labels)}

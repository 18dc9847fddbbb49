"""The contract of a store. Every failure is an `OutcomeError`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from uncut.errors import OutcomeError

CONCURRENCY = 64
_DAY_MS = 86_400_000
_T = TypeVar("_T")
_R = TypeVar("_R")


@dataclass(frozen=True)
class Encryption:
    kms_key_id: str | None = None


class Listed(NamedTuple):
    key: str
    size: int


@dataclass(frozen=True)
class ExpiryRule:
    """An enabled bucket lifecycle rule that deletes current objects."""

    name: str
    prefix: str  # relative to the store
    days: int | None = None
    date_ms: int | None = None

    def due_ms(self, key: str, written_ms: int) -> int | None:
        """From when the bucket may delete this object, if the rule covers it."""
        if not key.startswith(self.prefix):
            return None
        return self.date_ms if self.days is None else written_ms + self.days * _DAY_MS


class Store(ABC):
    """Keys are relative paths. Objects are written once and never changed."""

    location: str

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(CONCURRENCY, "store")

    @abstractmethod
    def put(self, key: str, data: bytes) -> None:
        """Stores the object durably, unless the key exists: then it is left as it is."""

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """None only if the store says for certain that there is no such object."""

    @abstractmethod
    def list(self, prefix: str) -> Iterator[Listed]:
        """Every object whose key starts with `prefix`, in key order."""

    @abstractmethod
    def folders(self, prefix: str) -> Iterator[str]:
        """The names directly under `prefix`, which ends in a slash, that hold objects."""

    @abstractmethod
    def delete(self, keys: Sequence[str]) -> None:
        """An absent key is no error. A versioned bucket keeps the old versions."""

    @abstractmethod
    def purge(self, prefix: str) -> int:
        """Deletes all under `prefix`, old versions too, and returns how many it deleted."""

    def expiry_rules(self) -> Sequence[ExpiryRule]:
        return ()

    def put_many(self, objects: Sequence[tuple[str, bytes]]) -> Sequence[OutcomeError | None]:
        """Each object's failure, or None where it was stored."""
        failures: list[OutcomeError | None] = [None] * len(objects)
        waiting = enumerate(objects)

        def work(_: object) -> None:
            outage = None  # after which each further call would only wait out its own timeout
            for index, (key, data) in waiting:
                try:
                    if outage is None:
                        self.put(key, data)
                    failures[index] = outage
                except OutcomeError as error:
                    failures[index] = error
                    outage = error if error.reason == "store_down" else None

        self.in_parallel(work, objects[:CONCURRENCY])
        return failures

    def in_parallel(
        self, call: Callable[[_T], _R], items: Iterable[_T]
    ) -> Sequence[_R | OutcomeError]:
        """Runs store calls side by side. `call` must not itself call `in_parallel`."""

        def attempt(item: _T) -> _R | OutcomeError:
            try:
                return call(item)
            except OutcomeError as error:
                return error

        items = tuple(items)
        return (attempt(items[0]),) if len(items) == 1 else tuple(self._pool.map(attempt, items))


def or_raise(results: Iterable[_R | OutcomeError]) -> list[_R]:
    values: list[_R] = []
    for result in results:
        if isinstance(result, OutcomeError):
            raise result
        values.append(result)
    return values

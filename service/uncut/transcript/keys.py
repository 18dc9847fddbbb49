"""The keys that the dialects declare, taken together, for ingest and bounding as well."""

from uncut.transcript.dialects import DIALECTS


def _declared(kind: str) -> tuple[str, ...]:
    return tuple(key for dialect in DIALECTS for key in getattr(dialect.keys, kind).split())


# What kind of id each key holds.
ID_KEYS = {key: kind for kind in ("run", "trial", "conversation") for key in _declared(kind)}
QUOTED_ID_KEYS = frozenset(_declared("quoted"))
# These may hold a `*`.
NAME_KEYS = _declared("names")
NUMBER_KEYS = _declared("numbers")
CONTENT_KEYS = _declared("content")
STAMPED_KEYS = _declared("stamps")
NAME_WORDS = _declared("words")
FLATTENED_PREFIXES = _declared("flattened")
ENVIRONMENT_PREFIXES = tuple(key.removesuffix("*") for key in _declared("environment"))

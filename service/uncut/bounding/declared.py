"""The keys that the dialects declare, as patterns for whole encoded keys."""

import re
from collections.abc import Iterable

from uncut.transcript import keys


def _any_of(globs: Iterable[str], wildcard: str) -> re.Pattern[bytes]:
    return re.compile("|".join(re.escape(key).replace(r"\*", wildcard) for key in globs).encode())


# These leave under `--excerpt none`, and a key can carry text, so a `*` is only a few words.
_FEW_WORDS = "[A-Za-z_.]{1,48}"
IDENTIFIER_KEYS = _any_of([*keys.NAME_KEYS, *keys.ID_KEYS], _FEW_WORDS)
NUMBER_KEYS = _any_of(keys.NUMBER_KEYS, _FEW_WORDS)
CONTENT_KEYS = _any_of(keys.CONTENT_KEYS, ".*")
FLATTENED_KEYS = _any_of([f"{prefix}*" for prefix in keys.FLATTENED_PREFIXES], ".*")
NAME_WORDS = frozenset(word.encode() for word in keys.NAME_WORDS)

"""What stays longest when a record has more than its limits allow."""

import functools
import re
from enum import IntEnum

from uncut.bounding import declared

LONGEST_METADATA_BYTES = 256


class Rank(IntEnum):
    STRUCTURE = 0  # names, the status, and the resource or scope within its group
    ESSENTIAL = 1  # model, usage, errors, and the ids that the conventions define
    IMPORTANT = 2  # other ids, exception events, the log body
    METADATA = 3
    CONTENT = 4
    FLATTENED_CONTENT = 5  # one attribute per message
    CHILD = 6  # events and links
    UNKNOWN = 7


# The first rule that matches the whole key decides. Beside what the dialects declare, there are
# guesses for the keys of senders that no dialect knows.
_RULES = [
    (rank, re.compile(pattern))
    for rank, pattern in [
        (Rank.ESSENTIAL, declared.IDENTIFIER_KEYS.pattern),
        (Rank.ESSENTIAL, rb"(error|exception|service|eval|vcs|uncut\.source)\..*"),
        (Rank.ESSENTIAL, rb"(.*[._])?(usage|token_count).*|[a-z_.]*model([._](name|id))?"),
        (Rank.ESSENTIAL, rb"gen_ai\.[a-z_.]+\.id"),
        (Rank.FLATTENED_CONTENT, declared.FLATTENED_KEYS.pattern),
        (
            Rank.FLATTENED_CONTENT,
            rb".*(messages|prompt|completion|tools|functions|documents)\.\d.*",
        ),
        (Rank.CONTENT, declared.CONTENT_KEYS.pattern),
        (
            Rank.CONTENT,
            rb"(.*[._])?(messages?|content|arguments|args|result|instructions|definitions|text"
            rb"|prompt|completion|input|output|tools)",
        ),
        (Rank.IMPORTANT, rb"(.*[._])?(id|error|finish_reasons?)"),
    ]
]


def attribute_rank(key: bytes, size: int) -> Rank:
    return _rank(key[:256], size > LONGEST_METADATA_BYTES)


@functools.lru_cache(maxsize=4096)
def _rank(key: bytes, is_long: bool) -> Rank:
    if not is_long and declared.NUMBER_KEYS.fullmatch(key):  # a long value is no number
        return Rank.ESSENTIAL
    otherwise = Rank.CONTENT if is_long else Rank.METADATA
    return next((rank for rank, pattern in _RULES if pattern.fullmatch(key)), otherwise)

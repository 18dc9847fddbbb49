"""What stays longest when a record has more than its limits allow."""

import functools
import re
from enum import IntEnum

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


_RULES = [
    (
        Rank.ESSENTIAL,
        rb"^(error|exception|service|eval|vcs|uncut\.source)\.|(^|[._])(usage|token_count)"
        rb"|^gen_ai\.(operation\.name|provider\.name|system|(tool|agent)\.name|[a-z_.]+\.id)$"
        rb"|^(openinference\.span\.kind|session\.id)$|^[a-z_.]*model([._](name|id))?$",
    ),
    (Rank.FLATTENED_CONTENT, rb"(messages|prompt|completion|tools|functions|documents)\.\d"),
    (
        Rank.CONTENT,
        rb"(^|[._])(messages?|content|arguments|args|result|instructions|definitions|text|prompt"
        rb"|completion|input|output|tools|toolCalls)$|^(input|output)\.value$",
    ),
    (Rank.IMPORTANT, rb"(^|[._])(id|error|finish_reasons?)$"),
]


def attribute_rank(key: bytes, size: int) -> Rank:
    rank = _key_rank(key[:256])
    return Rank.CONTENT if rank is Rank.METADATA and size > LONGEST_METADATA_BYTES else rank


@functools.lru_cache(maxsize=4096)
def _key_rank(key: bytes) -> Rank:
    return next((rank for rank, pattern in _RULES if re.search(pattern, key)), Rank.METADATA)

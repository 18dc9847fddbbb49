"""The limits on what is emitted."""

from dataclasses import dataclass
from enum import StrEnum

from uncut.errors import UsageError

MAX_NAME_BYTES = 1024
MINIMUMS = {
    "max_value_bytes": 0,
    "max_attributes": 16,
    "max_record_bytes": 4096,
    "max_forward_bytes": 8192,
}


class ExcerptStyle(StrEnum):
    ENDS = "ends"
    PREFIX = "prefix"
    NONE = "none"


@dataclass(frozen=True)
class Limits:
    max_value_bytes: int = 2048
    max_attributes: int = 128
    max_record_bytes: int = 32 * 1024
    max_forward_bytes: int = 1_000_000
    excerpt: ExcerptStyle = ExcerptStyle.ENDS
    # Patterns, with * as the wildcard, that extend the allow-list of ExcerptStyle.NONE.
    allow_attributes: tuple[str, ...] = ()
    allow_names: tuple[str, ...] = ()
    # False withholds ids and names too, for a sender that does not know which of them are masked.
    allow_identifiers: bool = True
    redact: bool = True
    # RE2 patterns whose matches are masked, beside the built-in kinds of secret.
    redact_patterns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, minimum in MINIMUMS.items():
            value = getattr(self, name)
            if type(value) is not int or value < minimum:
                option = name.replace("_", "-")
                raise UsageError(f"{option} must be a whole number, at least {minimum}")

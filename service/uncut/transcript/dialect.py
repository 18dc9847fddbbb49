"""What a dialect declares. docs/dialects.md shows how to add one."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from uncut.transcript.events import Event
from uncut.transcript.reader import RecordReader


@dataclass(frozen=True)
class Keys:
    """Each is a list of attribute keys with spaces between. A `*` stands for anything."""

    # Ids, which ingest labels streams with. These take no `*`, and must end in "id".
    run: str = ""
    trial: str = ""
    conversation: str = ""
    # Those of the ids whose values are in JSON's quotes.
    quoted: str = ""
    # Names of models, tools and the like. They are cut last, and leave under `--excerpt none`.
    names: str = ""
    # Counts and settings. They leave under `--excerpt none` if they are numbers.
    numbers: str = ""
    # Words of span and event names that leave under `--excerpt none`.
    words: str = ""
    # What a model read or wrote. It is cut first, and is a gap if no dialect reads it.
    content: str = ""
    # Prefixes under which each message has attributes of its own, numbered from 0.
    flattened: str = ""
    # On the dialect's own records, these are never part of the conversation.
    metadata: str = ""
    # Metadata that its SDK puts on the records of any instrumentation.
    stamps: str = ""
    # For the manifest. Each may end in `*`.
    environment: str = ""


@dataclass(frozen=True, eq=False)
class Dialect:
    name: str
    # Whether a record is its own. This must take nothing from the record.
    owns: Callable[[RecordReader], bool]
    read: Callable[[RecordReader], Iterable[Event]]
    keys: Keys = Keys()
    # Dialects that must leave its records alone. All other owners read them too.
    replaces: tuple[str, ...] = ()
    # Gets all of its events in a trial, by time, for what takes several records to see.
    finish: Callable[[list[Event]], Iterable[Event]] = iter
    # False if a root span is only one step of a run. The dialect then gives an `End` itself.
    ends_with_root: bool = True
    # False if its records may lack their parent spans and roots when nothing was lost.
    has_whole_traces: bool = True
    # Tools that end a run, so that no result or reply need follow.
    closing_tools: str = ""
    # A pattern for what it puts at the end of a value that it cut.
    cut_marker: str = ""
    # A pattern for what it puts in place of a value. These are looked for in every record.
    placeholder: str = ""
    # Advice for its users, by a gap's reason, in place of that in `gaps.FIXES`.
    fixes: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def metadata(self) -> re.Pattern[str]:
        keys = self.keys
        return any_of(f"{keys.metadata} {keys.names} {keys.numbers}".split())


def any_of(keys: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, keys)) or "(?!)")

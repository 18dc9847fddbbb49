"""Which entries of a trial's background go on one page. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from uncut.trials.model import Background, Trial

_PAGE_ENTRIES = 200
_PAGE_CHARACTERS = 2_000_000


class BackgroundPage(NamedTuple):
    """`entries` are by their index in the trial. The next page starts at `next_start`."""

    entries: dict[int, Background]
    next_start: int | None


def background_page(trial: Trial, wanted: Iterable[int], start: int) -> BackgroundPage:
    """No entry is cut, so a page with a huge one holds little else."""
    entries: dict[int, Background] = {}
    characters = 0
    for index in (index for index in wanted if index >= start):
        if len(entries) == _PAGE_ENTRIES or characters > _PAGE_CHARACTERS:
            return BackgroundPage(entries, index)
        entries[index] = trial.background[index]
        characters += sum(map(len, entries[index].fields.values()))
    return BackgroundPage(entries, None)

"""Search within one trial, for the box on its page. No I/O."""

import re
from collections import Counter
from collections.abc import Iterator

from uncut.errors import UsageError
from uncut.sweeps.forms import forms_of
from uncut.sweeps.places import texts_of
from uncut.trials.model import Trial
from uncut.web.viewer import markup
from uncut.web.viewer.cards import Layout


class Finder:
    def __init__(self, words: str) -> None:
        if not 0 < len(words) <= 1000:
            raise UsageError("search for 1 to 1,000 characters")
        self._pattern = re.compile(re.escape(words), re.IGNORECASE)

    def in_blocks(self, layout: Layout) -> Iterator[tuple[str, int]]:
        """The id of each block that holds the words, folded or not, and how often it does."""
        for block in layout.blocks.values():
            if count := self._count(markup.shown_text(block.text)[0]):
                yield block.id, count

    def beside_turns(self, trial: Trial) -> Counter[int | None]:
        """Counts by the index of the background entry, and under None for the manifest."""
        counts: Counter[int | None] = Counter()
        for place, text in texts_of(trial):
            if place.turn is None and (count := self._count(text)):
                counts[place.background] += count
        return counts

    def _count(self, text: str) -> int:
        counts = (self._pattern.subn("", form.text)[1] for form in forms_of(text))
        return next(filter(None, counts), 0)

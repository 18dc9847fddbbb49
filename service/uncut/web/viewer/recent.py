"""Layouts of pages that are open in a browser, so that unfolding and searching reload nothing."""

import threading

from cachetools import TTLCache

from uncut.artifacts.layout import Trace, has_expired
from uncut.artifacts.refs import Ref
from uncut.clock import now_ms
from uncut.errors import ConflictError
from uncut.operations import Session
from uncut.trials.model import Trial
from uncut.trials.operations import get_trial
from uncut.web.viewer.cards import Layout

_SECONDS = 60
_CHARACTERS = 64_000_000


def _size(layout: Layout) -> int:
    blocks = layout.blocks.values()
    shown = sum(500 + len(b.text) + len((b.media and b.media.base64) or "") for b in blocks)
    beside = (text for entry in layout.trial.background for text in entry.fields.values())
    return shown + sum(100 + len(text) for text in beside) + 1000


class RecentLayouts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._layouts: TTLCache[tuple[str, str, str], Layout] = TTLCache(
            _CHARACTERS, _SECONDS, getsizeof=_size
        )

    def lay_out(self, session: Session, trial: Trial) -> Layout:
        layout = Layout(trial)
        sources = [source for turn in trial.turns for source in turn.sources]
        sources += (entry.source for entry in trial.background)
        refs = (Ref.parse(source.ref) for source in sources)
        last_use_ms = now_ms() + _SECONDS * 1000
        expires_soon = any(has_expired(ref.segment.expires_ms, last_use_ms) for ref in refs)
        with self._lock:
            self._layouts.pop(key := (session.tenant, trial.key, trial.digest), None)
            if not expires_soon and _size(layout) <= _CHARACTERS:
                self._layouts[key] = layout
        return layout

    def recall(self, session: Session, key: str, digest: str) -> Layout:
        """The layout of the page that shows this digest."""
        with self._lock:
            layout = self._layouts.get((session.tenant, key, digest))
        if layout is None:
            layout = self.lay_out(session, get_trial(session, key))
        for trace_id in layout.trial.trace_ids:
            session.archive.check_not_erased(Trace(session.tenant, bytes.fromhex(trace_id)))
        if layout.trial.digest != digest:
            raise ConflictError("This trial has changed since the page was loaded. Reload it.")
        return layout

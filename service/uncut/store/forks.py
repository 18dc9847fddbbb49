"""A forked child has none of its parent's threads, and must not share its connections or locks."""

import os
import weakref
from typing import Protocol


class Renewable(Protocol):
    def renew(self) -> None:
        """Makes anew whatever belongs to one process."""


_watched: weakref.WeakSet[Renewable] = weakref.WeakSet()


def renew_in_each_process(item: Renewable) -> None:
    """Calls `item.renew` now, and in every child that is forked from here on."""
    item.renew()
    _watched.add(item)


def _renew_all() -> None:
    for item in list(_watched):
        item.renew()


os.register_at_fork(after_in_child=_renew_all)

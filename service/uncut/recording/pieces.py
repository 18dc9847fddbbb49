"""Replaces text in a streamed reply, where it may be split between events. No I/O."""

import bisect
import itertools
import re
from collections.abc import Callable


def members(names: str) -> re.Pattern[bytes]:
    """Finds the text of these members of a stream's events."""
    return re.compile(rb'("(?:%b)": ?")((?:[^"\\]|\\.)*+)' % names.replace(" ", "|").encode())


def replaced(
    response: bytes,
    within: re.Pattern[bytes],
    pattern: re.Pattern[bytes],
    new: Callable[[bytes], bytes],
) -> bytes:
    """`within` are the `members` to join. A replacement goes whole into its first piece."""
    parts = within.split(response)
    parts[::3] = [pattern.sub(lambda match: new(match[0]), part) for part in parts[::3]]
    pieces = parts[2::3]
    whole = b"".join(pieces)
    found = list(pattern.finditer(whole))
    starts = [match.start() for match in found]
    changed, position = [], 0
    for end in itertools.accumulate(map(len, pieces)):
        kept = []
        for match in found[bisect.bisect_left(starts, position) : bisect.bisect_left(starts, end)]:
            kept += [whole[position : match.start()], new(match[0])]
            position = match.end()
        changed.append(b"".join([*kept, whole[position:end]]))
        position = max(position, end)
    parts[2::3] = changed
    return b"".join(parts)

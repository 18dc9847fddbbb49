"""Excerpts of text and of binary data. Every result is at most `limit` bytes."""

import base64
import re
from collections.abc import Callable

import filetype
import regex

MARK = b"uncut: "
_GRAPHEME = regex.compile(r"\X")
# How far a cut looks for context: more than any real accent, emoji or flag sequence needs.
_CONTEXT_BYTES = 256
_SAMPLE_BYTES = 352  # decodes to the 262 bytes that file signatures can span
_BASE64 = re.compile(rb"[A-Za-z0-9+/_\-\r\n]+={0,2}\s*")
_DATA_URL = re.compile(rb"data:([\w.+-]{1,32}/[\w.+-]{1,64})(?:;[\w=.-]{1,32})?;base64,")
_UNFINISHED_DATA_URL = re.compile(_DATA_URL.pattern + rb"[A-Za-z0-9+/]*\Z")

# Gives text[start:end], or something no longer that stands for it. Every cut goes through one.
Take = Callable[[bytes, int, int], bytes]


def as_it_is(text: bytes, start: int, end: int) -> bytes:
    return text[start:end]


def is_valid(text: bytes) -> bool:
    return text.isascii() or repaired(text) == text


def repaired(text: bytes) -> bytes:
    return text if text.isascii() else text.decode(errors="replace").encode()


def marker(omitted: int, total: int) -> bytes:
    return b"[%s%d of %d bytes omitted]" % (MARK, omitted, total)


def prefix(text: bytes, limit: int, take: Take = as_it_is) -> bytes:
    """The longest start that fits without splitting a character."""
    text = repaired(take(text, 0, _character_start(text, limit)))
    return text[: _character_start(text, limit)]


def ends(text: bytes, limit: int, skipped: int = 0, take: Take = as_it_is) -> bytes:
    """The start, a marker and the end; just the start where the marker cannot fit.

    `skipped` bytes are already gone from the text, somewhere past its first and last twentieth.
    """
    total = len(text) + skipped
    if total <= limit and len(whole := repaired(text)) <= limit:
        return whole
    if (description := describe_base64(text, total)) and len(description) <= limit:
        return description
    room = limit - len(marker(total, total)) - 2
    if room < 0:
        if len(short := b"[%s%d bytes]" % (MARK, total)) <= limit:
            return short
        return prefix(text, _cut_before(text, limit), take)
    share = min(room, len(text) // 10 if skipped else total - 1)
    while True:
        head_end = _cut_before(text, share - share // 2)
        if url := _UNFINISHED_DATA_URL.search(text, 0, head_end):
            head_end = url.start()
        tail_start = _cut_after(text, len(text) - share // 2)
        omitted = skipped + tail_start - head_end
        head, tail = repaired(take(text, 0, head_end)), repaired(take(text, tail_start, len(text)))
        if len(head) + len(tail) <= room:
            return b"%s %s %s" % (head, marker(omitted, total), tail)
        share = share * room // (len(head) + len(tail))  # each bad byte grew to three


def binary_ends(data: bytes, limit: int, take: Take = as_it_is) -> bytes:
    total = len(data)
    if media_type := filetype.guess_mime(data[:_SAMPLE_BYTES]):
        return _description(media_type.encode(), total, b"")[:limit]
    half = (limit - len(marker(total, total))) // 2
    if half < 0:
        return take(data, 0, limit)
    return take(data, 0, half) + marker(total - 2 * half, total) + take(data, total - half, total)


def describe_base64(text: bytes, total: int) -> bytes | None:
    """Words to stand for base64 media, any part of which would show as a broken image."""
    if url := _DATA_URL.match(text):
        is_whole_value = _BASE64.fullmatch(text, max(url.end(), len(text) - _SAMPLE_BYTES))
        return _description(url[1], total, b" of base64") if is_whole_value else None
    sample = text[:_SAMPLE_BYTES]
    if len(sample) < _SAMPLE_BYTES or not _BASE64.fullmatch(sample):
        return None
    if not _BASE64.fullmatch(text, len(text) - _SAMPLE_BYTES):
        return None
    digits = b"".join(sample.split()).rstrip(b"=")
    media_type = filetype.guess_mime(base64.urlsafe_b64decode(digits[: len(digits) // 4 * 4]))
    # Repeated letters, hex and lists of words use the alphabet too, but only a part of it.
    variety = len(set(digits))
    if media_type and variety > 16:
        return _description(media_type.encode(), total, b" of base64")
    if variety > 56 and len(digits) > 0.96 * len(sample):
        return _description(b"data", total, b" of base64")
    return None


def _description(media_type: bytes, total: int, encoding: bytes) -> bytes:
    return b"[%s%s, %d bytes%s omitted]" % (MARK, media_type, total, encoding)


def _character_start(text: bytes, position: int) -> int:
    if position >= len(text):
        return len(text)
    lowest = max(position - 3, 0)
    while position > lowest and text[position] & 0xC0 == 0x80:
        position -= 1
    return position


def _cut_before(text: bytes, position: int) -> int:
    return _grapheme_around(text, position)[0]


def _cut_after(text: bytes, position: int) -> int:
    start, end = _grapheme_around(text, position)
    return start if start == position else end


def _grapheme_around(text: bytes, position: int) -> tuple[int, int]:
    """The user-perceived character that holds the byte at `position`."""
    if not 0 < position < len(text):
        return min(position, len(text)), len(text)
    pair = text[position - 1 : position + 1]
    if pair.isascii() and pair != b"\r\n":
        return position, position
    start = _character_start(text, max(position - _CONTEXT_BYTES, 0))
    # Flags are pairs of regional indicators, so a row of them must be read from its start.
    while start >= 4 and text[start - 4 : start - 1] == b"\xf0\x9f\x87":
        start -= 4
    window = text[start : position + _CONTEXT_BYTES].decode(errors="surrogateescape")
    for grapheme in _GRAPHEME.finditer(window):
        end = start + len(grapheme[0].encode(errors="surrogateescape"))
        if end > position:
            break
        start = end
    if end - start > _CONTEXT_BYTES // 2:  # no real sequence is this long; cut between characters
        start = _character_start(text, position)
        end = _character_start(text, start + 4)
    return start, max(end, position)

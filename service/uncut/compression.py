"""zstd, and streaming decompression of request bodies."""

import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from uncut.errors import MalformedError, UnsupportedError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["decompressed_pieces", "zstd"]

_PIECE_BYTES = 1 << 20
# Fed in slices because a decompressor copies its unread input on every call.
_INPUT_BYTES = 1 << 16
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "gzip": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "deflate": zlib.decompressobj,
    "zstd": zstd.ZstdDecompressor,
}


def decompressed_pieces(encoding: str, body: bytes) -> Iterator[bytes]:
    """Yields at most 1 MiB at a time, so that the caller can stop a bomb early."""
    if encoding not in _DECOMPRESSORS:
        raise UnsupportedError("Content-Encoding must be gzip, deflate, zstd or absent")
    decompressor: Any = None
    position, pending = 0, b""
    while decompressor or pending or position < len(body):
        decompressor = decompressor or _DECOMPRESSORS[encoding]()
        try:
            piece = decompressor.decompress(pending, _PIECE_BYTES)
        except (zlib.error, zstd.ZstdError):
            raise MalformedError(f"the body is not valid {encoding}") from None
        yield piece
        if decompressor.eof:  # another member or frame may follow
            decompressor, pending = None, decompressor.unused_data
            continue
        pending = getattr(decompressor, "unconsumed_tail", b"")
        if not pending and len(piece) < _PIECE_BYTES:
            if position >= len(body):
                raise MalformedError(f"the {encoding} body ends early")
            pending = body[position : position + _INPUT_BYTES]
            position += _INPUT_BYTES

"""Does to an outbox's files what a failing disk does."""

import contextlib
import os

from uncut.ingest.outbox.pages import PAGE_BYTES, committed_frames

_FRAME_BYTES = 24 + PAGE_BYTES


def flip_bit(path, offset, bit=0):
    with path.open("r+b") as file:
        if byte := os.pread(file.fileno(), 1, offset):
            os.pwrite(file.fileno(), bytes([byte[0] ^ 1 << bit]), offset)


def zero_page(path, offset):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(PAGE_BYTES), offset)


def pages_of(data_dir):
    """The file and offset of the newest copy of each page that is in use, by page number.

    The log's last commit is left out: damage to it cannot be told from a write that a crash tore.
    """
    database, log = data_dir / "outbox.sqlite", data_dir / "outbox.sqlite-wal"
    stored, places = database.read_bytes(), {}
    for offset in range(0, len(stored), PAGE_BYTES):
        if stored.count(0, offset, offset + PAGE_BYTES) < PAGE_BYTES:
            places[offset // PAGE_BYTES + 1] = (database, offset)
    with contextlib.suppress(FileNotFoundError):
        frames = committed_frames(log.read_bytes())[:-1]
        while frames and not frames[-1].is_commit:
            frames.pop()
        places |= {f.number: (log, 32 + f.position * _FRAME_BYTES - PAGE_BYTES) for f in frames}
    return places


def damage_outbox(data_dir, kind, random):
    """`kind` is zeroed_page, flipped_page or flipped_spool. Returns whether there was a target."""
    if kind == "flipped_spool":
        files = sorted(path for path in (data_dir / "spool").iterdir() if path.stat().st_size)
        for path in random.sample(files, len(files))[:1]:
            flip_bit(path, random.randrange(path.stat().st_size), random.randrange(8))
        return bool(files)
    path, offset = random.choice(sorted(pages_of(data_dir).values()))
    if kind == "zeroed_page":
        zero_page(path, offset)
    else:
        page = path.read_bytes()[offset : offset + PAGE_BYTES]
        used = [at for at, byte in enumerate(page) if byte] or [0]
        flip_bit(path, offset + random.choice(used), random.randrange(8))
    return True

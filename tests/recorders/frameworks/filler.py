"""Replaces a framework's own prompt text in a capture with filler of the same length."""

import gzip
import hashlib
import itertools
import json
import re

from mock_model import chat_messages, tool_definitions

SHORTEST_PASSAGE = 100
# The scripted task's own lines stay.
OURS = re.compile("ledger|SUBTASK|You are a researcher|one file|shell command|file's path")


def passages(requests):
    """Runs of the framework's lines in the opening messages and the tools' descriptions."""
    texts = set()
    for request in requests:
        if "messages" in request:
            texts.update(text for _, text in itertools.islice(chat_messages(request), 2))
        texts.update(tool.get("description") or "" for tool in tool_definitions(request))
    found = {
        "\n".join(lines).strip()
        for text in texts
        for is_ours, lines in itertools.groupby(text.split("\n"), lambda s: bool(OURS.search(s)))
        if not is_ours
    }
    return sorted((text for text in found if len(text) >= SHORTEST_PASSAGE), key=len, reverse=True)


def filler(text):
    """Only letters change, so that every escaped form keeps its length too."""
    letters = itertools.cycle("filler")
    return re.sub("[A-Za-z]", lambda _: next(letters), text)


def spellings(text):
    """As it is and as Python's repr has it, each also inside JSON, once and twice."""
    escaped = text.replace("\\", "\\\\").replace("\n", "\\n")
    for form, is_ascii in itertools.product((text, escaped, escaped.replace("'", "\\'")), (0, 1)):
        for _ in range(3):
            yield form.encode()
            form = json.dumps(form, ensure_ascii=is_ascii)[1:-1]


def fill(folder):
    """Rewrites the capture in `folder`. Equal lengths keep protobuf's framing valid."""
    requests = json.loads(gzip.decompress((folder / "model-requests.json.gz").read_bytes()))
    found = passages(requests)

    def filled(data):
        for passage in found:
            for old, new in zip(spellings(passage), spellings(filler(passage)), strict=True):
                data = data.replace(old, new)
        return data

    digests = [
        (text.encode(), filled(text.encode()))
        for request in requests
        if "messages" in request
        for _, text in itertools.islice(chat_messages(request), 2)
    ]
    for path in folder.glob("*.gz"):
        old = gzip.decompress(path.read_bytes())
        if (new := filled(old)) != old:
            path.write_bytes(gzip.compress(new, mtime=0))
            digests.append((old, new))
    expected = filled((folder / "expected.json").read_bytes())
    for pair in digests:
        expected = expected.replace(*(hashlib.sha256(data).hexdigest().encode() for data in pair))
    (folder / "expected.json").write_bytes(expected)

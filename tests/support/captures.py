"""The recorded traffic in tests/data/captures."""

import gzip
import json
from pathlib import Path

CAPTURES = Path(__file__).parent.parent / "data" / "captures"
NAMES = sorted(path.name for path in CAPTURES.iterdir() if path.is_dir())


def expected(name):
    return json.loads((CAPTURES / name / "expected.json").read_text("utf-8"))


def requests_of(name):
    """Each request's signal, whether it is JSON, and its body, in order of arrival."""
    for path in sorted((CAPTURES / name).glob("[0-9]*.gz")):
        _, signal, encoding, _ = path.name.split(".")
        yield signal, encoding == "json", gzip.decompress(path.read_bytes())


def send_capture(server, name):
    for signal, is_json, body in requests_of(name):
        content_type = "application/json" if is_json else "application/x-protobuf"
        response = server.post(body, signal, content_type=content_type)
        assert response.status == 200, response.data

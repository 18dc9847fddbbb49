import pytest

from tests.deploy.programs import ROOT
from tests.support.records import assert_bounded, span, traces, value_size
from uncut.bounding.limits import MINIMUMS
from uncut.bounding.profiles import PROFILES

MIB = 1 << 20
# Each backend's own limits: bytes in a value, attributes, bytes in a span, bytes in a request.
BACKENDS = {
    "tempo": (2048, None, None, 4 * MIB),
    "jaeger": (None, None, None, 4 * MIB),
    "datadog": (25_000, 1024, None, None),
    "honeycomb": (64_000, 2000, 1_000_000, 15_000_000),
    "newrelic": (4095, 64, None, 1_000_000),
    "elastic": (1024, None, None, None),
    "langfuse": (2 * MIB, None, None, 4_500_000),
    "phoenix": (None, None, None, 4 * MIB),
}


@pytest.mark.parametrize("name", PROFILES)
def test_what_a_profile_emits_fits_its_backend(name, serve, sink):
    long = {f"long.{number}": f"{number} é" * 150_000 for number in range(8)}
    many = {f"short.{number}": number for number in range(3000)}
    server = serve(profile=name, **sink.options)
    spans = [span(many), *(span(long) for _ in range(12))]
    assert server.post(traces(*spans)).status == 200
    records = sink.wait_for(len(spans))

    largest = (
        max(value_size(item.value) for record in records for item in record.message.attributes),
        max(len(record.message.attributes) for record in records),
        max(record.message.ByteSize() for record in records),
        max(len(body) for _, body in sink.requests),
    )
    for found, limit in zip(largest, BACKENDS[name], strict=True):
        assert found <= (limit or found)
    for record in records:
        assert_bounded(record, PROFILES[name])
    assert largest[1] > PROFILES[name].max_attributes * 0.9


def test_an_option_overrides_only_its_part_of_a_profile(serve, sink):
    server = serve(profile="newrelic", max_value_bytes=300, **sink.options)
    server.post(traces(span({"text": "x" * 9000}), span({f"key.{n}": n for n in range(100)})))
    long, many = sink.wait_for(2)
    assert 200 < len(long.attributes["text"]) <= 300
    assert len(many.attributes) == 64


def test_the_documented_table_is_right():
    page = (ROOT / "docs/backends.md").read_text()
    for name, limits in PROFILES.items():
        cells = " | ".join(f"{getattr(limits, field):,}" for field in MINIMUMS)
        assert f"| `{name}` | {cells} |" in page

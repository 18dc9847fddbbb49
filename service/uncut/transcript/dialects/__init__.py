"""One small reader per dialect. Each takes what it knows from a record; the rest is shown raw."""

from uncut.artifacts.labels import LABEL_KEYS
from uncut.transcript.dialects import (
    events,
    genai,
    langfuse,
    openinference,
    openllmetry,
    pydantic_ai,
    vercel,
)
from uncut.transcript.dialects.common import Reading
from uncut.transcript.gaps import EXPORTED_GAPS, STORE_GAPS
from uncut.transcript.jsontext import as_text, plain
from uncut.transcript.messages import Flaw, Side
from uncut.transcript.records import Attributes, Event

# A span may speak several. Those that are surest of what the span is come first.
_READERS = (vercel, openinference, langfuse, genai, events, openllmetry, pydantic_ai)

ENVIRONMENT_PREFIXES = (
    *("vcs.", "eval.", "deployment.", "container.image.", "service.name", "service.version"),
    *("uncut.source.", "langfuse.release", "langfuse.environment", "langfuse.version"),
)
# Short values under these describe a call or its transport, and are not content.
_METADATA_PREFIXES = (
    *("gen_ai.", "llm.", "ai.", "openai.", "anthropic.", "aws.", "gcp.", "azure.", "mcp."),
    *("openinference.", "traceloop.", "langfuse.", "logfire.", "pydantic_ai.", "event_loop."),
    *("server.", "client.", "network.", "http.", "url.", "rpc.", "jsonrpc.", "user_agent."),
    *("net.", "peer."),
    *("code.", "thread.", "otel.", "uncut.", "session.", "graph.node.", "event.name"),
    *("operation.name", "resource.name", "input.mime_type", "output.mime_type"),
)
_METADATA_BYTES = 512
_CONTENT_ENDINGS = ("content", "text", "input", "output", "prompt", "result", "messages", "value")
_FACT_ENDINGS = ("_sha256", "_total_bytes", "_displayed_bytes")


def read(reading: Reading) -> None:
    """Fills `reading.seen` from `reading.record`."""
    record, seen, attributes = reading.record, reading.seen, reading.attributes
    seen.dropped_attributes = record.dropped_attributes
    seen.dropped_attributes += sum(event.dropped_attributes for event in record.events)
    seen.dropped_events = record.dropped_events
    _read_error(reading)
    for reader in _READERS:
        reader.read(reading)
    _read_pointers(reading)
    if attributes.get("uncut.truncated") is True:
        detail = "This is a shortened copy that another Uncut forwarded, not the original record."
        seen.flaws.append(Flaw("cut_upstream", detail))
    for reason in (attributes.text(EXPORTED_GAPS) or "").split():
        if reason in STORE_GAPS:
            seen.stands_for_loss = True
            seen.flaws.append(Flaw(reason, "The trial had this gap when it was exported."))
    for key in attributes.keys_under(*ENVIRONMENT_PREFIXES):
        seen.claims[key] = plain(attributes.get(key))
    show_rest(reading)


def show_rest(reading: Reading) -> None:
    record, extra = reading.record, reading.seen.extra
    if record.body not in (None, ""):
        extra["body"] = as_text(record.body)
    extra |= _unread(reading.attributes)
    for prefix, groups in reading.groups.items():
        for number, group in enumerate(groups, 1):
            extra |= {f"{prefix}{number}.{key}": as_text(v) for key, v in group.pairs.items()}
    for number, event in enumerate(record.events, 1):
        for key, text in _unread(event.attributes).items():
            extra[f"event {number} ({event.name}): {key}"] = text
        if not event.attributes.listed and not event.name.startswith(_METADATA_PREFIXES):
            extra[f"event {number}"] = event.name


def _unread(attributes: Attributes) -> dict[str, str]:
    def is_metadata(key: str, size: int) -> bool:
        is_known = key.startswith(_METADATA_PREFIXES) and not key.endswith(_CONTENT_ENDINGS)
        return (is_known or key in LABEL_KEYS) and size <= _METADATA_BYTES

    unread = [k for k, v in attributes.unread.items() if not is_metadata(k, v.end - v.start)]
    return {key: attributes.text(key) or "" for key in unread}


def _read_error(reading: Reading) -> None:
    record, attributes = reading.record, reading.attributes
    lines = []
    for event in (*record.events, Event("exception", attributes, 0)):
        if event.name == "exception":
            found = event.attributes
            found.skip("exception.escaped")
            said = [found.text(f"exception.{part}") for part in ("type", "message")]
            headline, trace = ": ".join(filter(None, said)), found.text("exception.stacktrace")
            lines += [headline, trace]
    told = "\n".join(filter(None, lines))
    others = (record.failure, attributes.text("error.type"), attributes.text("error.message"))
    for text in others:
        if text and text not in told:
            told = f"{text}\n{told}".strip()
    if told or record.failure is not None:
        reading.seen.error = told or "failed"


def _read_pointers(reading: Reading) -> None:
    """`K_ref` says that the value of K was put somewhere else."""
    seen, attributes = reading.seen, reading.attributes
    for key in attributes.keys_under("gen_ai.", "llm.", "ai.", "input.", "output.", "langfuse."):
        name = key[:-4]
        if not key.endswith(("_ref", ".ref")):
            continue
        place = attributes.text(key) or ""
        attributes.skip(*(name + ending for ending in _FACT_ENDINGS))
        flaw = Flaw("content_elsewhere", f"{name} is held elsewhere, at {place[:500]}.")
        if name in attributes:
            continue  # uploaded as well as sent; a shortened one shows by itself
        if name == "gen_ai.tool.definitions":
            seen.remarks.append(flaw.detail)
        elif side := genai.SIDES.get(name):
            seen.offer(side, Side(flaw=flaw))
        else:
            seen.flaws.append(flaw)

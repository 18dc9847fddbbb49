"""Whether a verdict from release 0.1 still holds, although it names no content digest. No I/O.

It does if that release showed all that the transcript holds today. These tables describe that
release, so they never change.
"""

from uncut.trials.model import Trial, Turn

_DIALECTS = {
    *("genai", "genai_events", "openinference", "openllmetry", "pydantic_ai", "vercel"),
    *("langfuse", "strands", "uncut"),
    "openai_agents",  # which only takes a turn away
    "anthropic_sdk",  # whose spans are read as `genai` reads them
}
# It took short values under these for metadata, unless the key ended as content's do.
_METADATA_PREFIXES = (
    *("gen_ai.", "llm.", "ai.", "openai.", "anthropic.", "aws.", "gcp.", "azure.", "mcp."),
    *("openinference.", "traceloop.", "langfuse.", "event_loop.", "server.", "client."),
    *("network.", "http.", "url.", "rpc.", "jsonrpc.", "user_agent.", "net.", "peer."),
    *("code.", "thread.", "otel.", "uncut.", "session.", "graph.node.", "event.name"),
    *("operation.name", "resource.name", "input.mime_type", "output.mime_type"),
)
_CONTENT_ENDINGS = ("content", "text", "input", "output", "prompt", "result", "messages", "value")
_METADATA_BYTES = 512
# It skipped these whatever their length.
_SKIPPED_PREFIXES = (
    *("metadata", "tag.tags", "user.id", "tool.description", "tool.parameters", "tool.json_schema"),
    *("logfire.", "pydantic_ai.", "ai.response.providerMetadata", "ai.schema"),
)


def showed_all_of(trial: Trial) -> bool:
    return (
        trial.is_complete
        and _DIALECTS.issuperset(trial.dialects)
        and not any(change.field.startswith("tools") for change in trial.manifest.changes)
        and not any(map(_was_hidden_or_raw, trial.turns))
    )


def _was_hidden_or_raw(turn: Turn) -> bool:
    return turn.role == "raw" or any(_was_hidden(*item) for item in turn.extra.items())


def _was_hidden(name: str, text: str) -> bool:
    key = name.rpartition("): ")[2]  # an event's attribute is named "event 1 (NAME): KEY"
    if " " in key:  # no attribute, but what today's reader found, such as "tools removed"
        return True
    is_metadata = key.startswith(_METADATA_PREFIXES) and not key.endswith(_CONTENT_ENDINGS)
    return key.startswith(_SKIPPED_PREFIXES) or (is_metadata and len(text) <= _METADATA_BYTES)

"""Microsoft's Agent Framework, which keeps to the GenAI conventions and adds only metadata."""

from uncut.transcript.dialect import Dialect, Keys

DIALECT = Dialect(
    "agent_framework",
    lambda record: record.origin.scope == "agent_framework",
    lambda record: (),
    Keys(metadata="agent_framework.* workflow.* workflow_builder.* executor.* edge_group.*"),
    fixes={"content_not_captured": "Set ENABLE_SENSITIVE_DATA=true."},
)

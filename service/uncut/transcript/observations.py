"""What one span or log record says, whatever its dialect."""

from dataclasses import dataclass, field
from typing import Any, Literal

from uncut.transcript.messages import Flaw, Message, Side
from uncut.trials.model import Source

# An agent is any span that wraps the real work and may repeat its content.
Kind = Literal["model", "tool", "agent", "other"]


@dataclass
class Facts:
    """What a model call says of itself, beside its messages."""

    request_model: str | None = None
    response_model: str | None = None
    response_id: str | None = None
    provider: str | None = None
    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    tools: list[dict[str, Any]] | None = None
    # The provider may hold earlier messages that the call only refers to.
    is_stateful: bool = False

    def fill(self, **found: Any) -> None:
        """Takes what is not known yet."""
        for name, value in found.items():
            if name == "settings":
                self.settings = {k: v for k, v in value.items() if v is not None} | self.settings
            elif getattr(self, name) is None or getattr(self, name) is False:
                setattr(self, name, value)


@dataclass(eq=False)
class Observation:
    sources: list[Source]
    is_span: bool
    span_id: bytes
    parent_id: bytes
    start_ns: int
    end_ns: int
    resource: dict[str, Any]
    kind: Kind = "other"
    agent: str | None = None
    error: str | None = None

    system: Side | None = None
    input: Side | None = None
    output: Side | None = None
    facts: Facts = field(default_factory=Facts)
    # The outputs are alternatives, not one reply in several pieces.
    has_choices: bool = False
    # One message of a call whose others are in other log records.
    is_piece: bool = False
    message_sources: dict[Message, Source] = field(default_factory=dict)
    # Second copies of the messages. Only what they add is shown.
    echoes: list[Side] = field(default_factory=list)

    call_id: str | None = None
    tool_name: str | None = None
    arguments: str | None = None
    result: Message | None = None

    # An export wrote it, and not the source.
    stands_for_loss: bool = False
    dropped_attributes: int = 0
    dropped_events: int = 0
    flaws: list[Flaw] = field(default_factory=list)
    # Losses that another copy makes up for.
    remarks: list[str] = field(default_factory=list)
    extra: dict[str, str] = field(default_factory=dict)
    # Attributes that describe the environment, and the source's own claims.
    claims: dict[str, Any] = field(default_factory=dict)
    parent: "Observation | None" = field(default=None, repr=False)

    @property
    def source(self) -> Source:
        return self.sources[0]

    def claim(self, kind: Kind) -> None:
        """The first dialect to recognize the record decides what it is."""
        if self.kind == "other":
            self.kind = kind

    def offer(self, name: Literal["system", "input", "output"], side: Side | None) -> None:
        """Keeps the better of two copies."""
        held: Side | None = getattr(self, name)
        if side is None or held is None:
            setattr(self, name, held or side)
            return
        best, other = (side, held) if _damage(side) < _damage(held) else (held, side)
        setattr(self, name, best)
        if other.flaw and not best.flaw:
            self.remarks.append(f"{other.flaw.detail} Another copy is whole and was used.")
        self.echoes.append(Side(other.messages))


def _damage(side: Side) -> tuple[bool, bool, int]:
    return bool(side.flaw), not side.messages, sum(len(item.flaws) for item in side.messages)

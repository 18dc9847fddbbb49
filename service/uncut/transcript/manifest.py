"""What produced a trial. Nothing here is guessed: what no record says stays null."""

import hashlib
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from uncut.artifacts.labels import LABEL_KEYS
from uncut.transcript.assembly import FINAL_STATE
from uncut.transcript.completion import ATTEMPT, INTERRUPTED, LOG_COUNT, SPAN_COUNT
from uncut.transcript.dialects import ENVIRONMENT_PREFIXES
from uncut.transcript.entries import ModelCall
from uncut.transcript.jsontext import as_text
from uncut.transcript.observations import Observation
from uncut.trials.model import Change, Manifest

_EPOCH = datetime.fromtimestamp(0, UTC)
_NOT_ENVIRONMENT = {*LABEL_KEYS, ATTEMPT, SPAN_COUNT, LOG_COUNT, INTERRUPTED, FINAL_STATE}


def iso_time(unix_ns: int) -> str | None:
    """Of one width, so that these sort as text."""
    moment = _EPOCH + timedelta(microseconds=unix_ns // 1000)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z") if unix_ns else None


def build(
    observations: list[Observation], calls: list[ModelCall], main: list[ModelCall], has_ended: bool
) -> Manifest:
    """`main` are the calls that no tool call encloses: a sub-agent's model is no change."""
    manifest, hashes = Manifest(), _Hashes()
    current: dict[str, Any] = {}
    for call in main or calls:
        facts = call.seen.facts
        values = {
            "request_model": facts.request_model,
            "response_model": facts.response_model,
            "provider": facts.provider,
            "settings": facts.settings or None,
            "system_prompt_sha256": hashes.of_system_prompt(call),
            "tools_sha256": hashes.of_tools(facts.tools),
        }
        for name, value in values.items():
            if value is not None and name not in current:
                setattr(manifest, name, value)
            elif value is not None:
                manifest.changes += _changes(call.number, name, current[name], value)
            current |= {} if value is None else {name: value}
        manifest.tools = facts.tools if manifest.tools is None else manifest.tools

    environment: dict[str, Any] = {}
    resources = {id(seen.resource): seen.resource for seen in observations}
    for found in (*(seen.claims for seen in observations), *resources.values()):
        for key, value in found.items():
            if key.startswith(ENVIRONMENT_PREFIXES) and key not in _NOT_ENVIRONMENT:
                environment.setdefault(key, value)
    manifest.environment = dict(sorted(environment.items())) or None
    for seen in sorted(observations, key=lambda seen: seen.end_ns):
        if seen.claims.get(FINAL_STATE) is not None:
            manifest.final_state_sha256 = _sha256(as_text(seen.claims[FINAL_STATE]).encode())
    manifest.started_at = iso_time(min((s.start_ns for s in observations if s.start_ns), default=0))
    if has_ended:
        manifest.ended_at = iso_time(max((seen.end_ns for seen in observations), default=0))
    return manifest


def _changes(step: int, name: str, before: Any, after: Any) -> list[Change]:
    if name != "settings":
        return [Change(step, name, before, after)] if before != after else []
    keys = [key for key in before | after if before.get(key) != after.get(key)]
    return [Change(step, f"settings.{key}", before.get(key), after.get(key)) for key in keys]


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class _Hashes:
    def __init__(self) -> None:
        self._known: dict[object, str] = {}

    def of_system_prompt(self, call: ModelCall) -> str | None:
        """Of the leading system messages' text, joined by newlines."""
        count = next((n for n, m in enumerate(call.messages) if m.role != "system"), None)
        prompt = tuple(call.messages[:count])
        is_cut = any(entry.flaws or entry.message.flaws for entry in call.entries[:count])
        if not prompt or is_cut or (call.input_flaw and call.seen.system and call.seen.system.flaw):
            return None
        if prompt not in self._known:
            self._known[prompt] = _sha256("\n".join(message.text for message in prompt).encode())
        return self._known[prompt]

    def of_tools(self, tools: list[dict[str, Any]] | None) -> str | None:
        """Of the definitions as compact JSON with sorted keys."""
        if tools is not None and id(tools) not in self._known:
            self._known[id(tools)] = _sha256(msgspec.json.encode(tools, order="sorted"))
        return None if tools is None else self._known[id(tools)]

"""Keeps the agent's credentials out of the record."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from uncut.bounding.redaction import MASK
from uncut.recording.pieces import members, replaced
from uncut.transcript.exchanges import AGENT_HEADERS

# No other header is recorded, and no query.
REQUEST_HEADERS = (
    "user-agent",
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    *AGENT_HEADERS,
)
RESPONSE_HEADERS = (
    "content-type", "request-id", "x-request-id", "retry-after", "retry-after-ms", "x-should-retry",
)  # fmt: skip
_KEY_VARIABLES = (
    "OPENAI_API_KEY", "CODEX_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN", "GEMINI_API_KEY", "GOOGLE_API_KEY",
)  # fmt: skip
_CREDENTIAL_NAME = re.compile("^(key|cookie)$|(authorization|api[-_]?key|token|secret)$")
# A shorter one stands in for a key, like "EMPTY", and masking it would spoil ordinary text.
_SHORTEST_KEY = 16
_STREAMED_TEXT = members(
    "content text delta arguments partial_json thinking reasoning reasoning_content refusal"
)


class Keys:
    """The keys that the agent uses. An error may echo one, and a tool may print it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        # Longest first. It is replaced and never changed, as other threads read it.
        self._keys: list[bytes] = []
        for name in _KEY_VARIABLES:
            self._add(environment.get(name, ""))

    def learn(self, headers: Mapping[str, str], query: bytes) -> None:
        for name, value in (*headers.items(), *parse_qsl(query.decode("latin-1"))):
            if _CREDENTIAL_NAME.search(name):
                self._add(value)

    def _add(self, value: str) -> None:
        """Takes the key out of `Bearer KEY`, and each pair out of a cookie."""
        words = value.replace(";", " ").encode(errors="replace").split()
        keys = {word for word in words if len(word) >= _SHORTEST_KEY}
        self._keys = sorted(keys.union(self._keys), key=len, reverse=True)

    def masked(self, content: bytes) -> bytes:
        for key in self._keys:
            content = content.replace(key, MASK)
        return content

    def masked_reply(self, response: bytes) -> bytes:
        """A stream may split a key between its events."""
        if not self._keys:
            return response
        pattern = re.compile(b"|".join(map(re.escape, self._keys)))
        return replaced(response, _STREAMED_TEXT, pattern, lambda _: MASK)

    def are_in(self, content: bytes) -> bool:
        """Also as UTF-16, of either byte order."""
        wide = (key.decode("latin-1").encode("utf-16-le")[:-1] for key in self._keys)
        return any(key in content for key in (*self._keys, *wide))

"""Keeps the agent's credentials out of the record."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from uncut.bounding.redaction import MASK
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


class Keys:
    """The keys that the agent uses. An error may echo one, and a tool may print it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._keys: set[bytes] = set()
        for name in _KEY_VARIABLES:
            self._add(environment.get(name, ""))

    def learn(self, headers: Mapping[str, str], query: bytes) -> None:
        for name, value in (*headers.items(), *parse_qsl(query.decode("latin-1"))):
            if _CREDENTIAL_NAME.search(name):
                self._add(value)

    def _add(self, value: str) -> None:
        """Takes the key out of `Bearer KEY`, and each pair out of a cookie."""
        words = value.replace(";", " ").encode(errors="replace").split()
        self._keys.update(word for word in words if len(word) >= _SHORTEST_KEY)

    def masked(self, content: bytes) -> bytes:
        for key in sorted(self._keys, key=len, reverse=True):
            content = content.replace(key, MASK)
        return content

"""What the CLI and the API can ask of this package."""

from typing import Any

from uncut.operations import Operation

OPERATIONS: list[Operation[..., Any]] = []

"""What the CLI and the API can ask of this package."""

from typing import Any

from uncut.admin import doctor, resend, tokens
from uncut.operations import Operation

OPERATIONS: list[Operation[..., Any]] = [
    tokens.create_token,
    tokens.list_tokens,
    tokens.revoke_token,
    resend.resend,
    doctor.check_setup,
]

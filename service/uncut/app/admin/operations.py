"""What the CLI and the API can ask of this package."""

from typing import Any

from uncut.app.admin import doctor, lifecycle, resend, tokens
from uncut.operations import Operation

OPERATIONS: list[Operation[..., Any]] = [
    tokens.create_token,
    tokens.list_tokens,
    tokens.revoke_token,
    *lifecycle.OPERATIONS,
    resend.resend,
    doctor.check_setup,
]

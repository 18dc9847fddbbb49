"""Creating, listing and revoking tokens."""

from dataclasses import dataclass

from uncut.access.registries import StoreTokens, TokenRegistry
from uncut.access.tokens import Scope, TokenRecord, new_token
from uncut.clock import iso_time, now_ms
from uncut.errors import NotFoundError, UsageError
from uncut.operations import Session, operation

MAX_NAME_LENGTH = 128


@dataclass(frozen=True)
class TokenInfo:
    id: str
    name: str
    tenant: str
    scopes: list[Scope]
    created_at: str
    expires_at: str | None
    expired: bool


@dataclass(frozen=True)
class NewToken(TokenInfo):
    token: str


def _describe(record: TokenRecord) -> TokenInfo:
    return TokenInfo(
        record.id,
        record.name,
        record.tenant,
        list(record.scopes),
        iso_time(record.created_ms),
        None if record.expires_ms is None else iso_time(record.expires_ms),
        not record.is_valid_at(now_ms()),
    )


def create_in(
    registry: TokenRegistry, tenant: str, scopes: list[Scope], name: str, expires_ms: int | None
) -> NewToken:
    if not scopes:
        raise UsageError("a token needs at least one scope")
    if len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise UsageError(f"a token's name is up to {MAX_NAME_LENGTH} printable characters")
    if expires_ms is not None and not now_ms() < expires_ms < now_ms() * 100:
        raise UsageError("a token's end date must lie in the future")
    token, record = new_token(name, tenant, tuple(dict.fromkeys(scopes)), now_ms(), expires_ms)
    registry.add(record)
    return NewToken(**vars(_describe(record)), token=token)


def list_in(registry: TokenRegistry, tenant: str | None) -> list[TokenInfo]:
    records = sorted(registry.records(), key=lambda record: record.created_ms)
    return [_describe(record) for record in records if tenant in (None, record.tenant)]


def revoke_in(registry: TokenRegistry, tenant: str | None, token_id: str) -> TokenInfo:
    for info in list_in(registry, tenant):
        if info.id == token_id:
            registry.remove(token_id)
            return info
    raise NotFoundError("no token has that id; `uncut token list` shows the ids")


@operation("POST", "/v1/tokens", Scope.ADMIN)
def create_token(
    session: Session, scopes: list[Scope], name: str = "", expires_ms: int | None = None
) -> NewToken:
    """Makes a token for the tenant. Only this answer holds the token itself."""
    return create_in(StoreTokens(session.archive.store), session.tenant, scopes, name, expires_ms)


@operation("GET", "/v1/tokens", Scope.ADMIN)
def list_tokens(session: Session) -> list[TokenInfo]:
    """The tokens in the store, without their hashes."""
    return list_in(StoreTokens(session.archive.store), session.only_tenant)


@operation("POST", "/v1/tokens/{token_id}/revoke", Scope.ADMIN)
def revoke_token(session: Session, token_id: str) -> TokenInfo:
    """Every server refuses the token within five seconds."""
    return revoke_in(StoreTokens(session.archive.store), session.only_tenant, token_id)

"""Functions on stored data that the CLI calls directly or through the API, with one result.

An operation takes a `Session` and plain arguments, and returns a dataclass. The API derives its
route from the signature: a GET takes the arguments as a query, any other method as a JSON body.
"""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from uncut.access.tokens import Principal, Scope
from uncut.artifacts.archive import Archive
from uncut.config import OutputConfig

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Session:
    """One caller's access to one tenant's data."""

    archive: Archive
    tenant: str
    principal: Principal
    # Where rebuildable caches live.
    data_dir: Path
    # True when the caller holds the store's own credentials, and no server vouches for anything.
    direct: bool
    # True when the caller may reach every tenant and named none. Upkeep then covers them all.
    every_tenant: bool = False
    # The backend and limits, for the operations that forward.
    output: OutputConfig | None = None
    # A server's own retention, for the operations that store records.
    retention_ms: int | None = None

    @property
    def only_tenant(self) -> str | None:
        return None if self.every_tenant else self.tenant

    def tenants(self) -> list[str]:
        return self.archive.tenants() if self.every_tenant else [self.tenant]


@dataclass(frozen=True)
class Operation(Generic[P, R]):
    method: str
    # An argument that may hold slashes goes last, as {name:text}.
    path: str
    scope: Scope
    function: Callable[Concatenate[Session, P], R]

    @property
    def path_arguments(self) -> list[str]:
        return re.findall(r"\{(\w+)", self.path)

    def __call__(self, session: Session, /, *args: P.args, **kwargs: P.kwargs) -> R:
        session.principal.require(self.scope)
        return self.function(session, *args, **kwargs)


def operation(
    method: str, path: str, scope: Scope
) -> Callable[[Callable[Concatenate[Session, P], R]], Operation[P, R]]:
    return lambda function: Operation(method, path, scope, function)


def spreading(name: str, model: type) -> Callable[[Callable[..., R]], Callable[..., R]]:
    """Callers give the fields of the dataclass `model` one by one, in place of parameter `name`."""

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        members = inspect.signature(model).parameters

        @functools.wraps(function)
        def gathered(*args: Any, **kwargs: Any) -> R:
            given = {key: kwargs.pop(key) for key in members if key in kwargs}
            return function(*args, **kwargs, **{name: model(**given)})

        signature = inspect.signature(function)
        parameters = [item for item in signature.parameters.values() if item.name != name]
        parameters += (item.replace(kind=item.KEYWORD_ONLY) for item in members.values())
        gathered.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = function.__annotations__ | model.__annotations__
        return gathered

    return decorate

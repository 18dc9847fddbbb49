"""Checks the store and the backend of a set-up."""

from collections.abc import Callable, Iterator

from uncut.access.tokens import Scope
from uncut.app.admin.findings import Finding, Level
from uncut.artifacts import layout
from uncut.config import ForwardConfig
from uncut.errors import Outcome, OutcomeError
from uncut.ingest.backends import Reception, open_backend
from uncut.operations import Session, operation
from uncut.otlp.signals import LOGS, TRACES
from uncut.store import Store

_Result = tuple[Level, str, str | None]  # a finding, without its name
# How grave a denial is, and who can do without the call.
_FOR_READERS = Level.PROBLEM, "A sidecar that only writes does not need it."
_FOR_ADMINS = Level.WARNING, "Only erase, gc, and the lifting of holds and tokens need it."
_BACKEND_FIXES = {
    Reception.UNAUTHORIZED: "Give the backend's credential with --forward-headers NAME=VALUE.",
    Reception.UNAVAILABLE: (
        "Check that it is running, and that --forward and --forward-protocol agree: "
        "gRPC is usually port 4317, http/protobuf 4318."
    ),
}


@operation("POST", "/v1/doctor", Scope.ADMIN)
def check_setup(session: Session) -> list[Finding]:
    """Tries each kind of call on the store, looks at its lifecycle rules, and calls the backend."""
    store, forward = session.archive.store, session.output.forward if session.output else None
    return [*_store(store, session.tenant), _lifecycle(store), *_backend(forward)]


def _store(store: Store, tenant: str) -> Iterator[Finding]:
    """Tries a call only if those that it builds on worked."""
    # Fixed names, so that an identity that cannot delete leaves no more than these behind.
    prefix = layout.probe_key(tenant) + "-doctor-"
    keys = [f"{prefix}1", f"{prefix}2"]
    absent = layout.control_prefix("holds", tenant) + "none"

    def allows(call: Callable[[], object]) -> Callable[[], _Result]:
        def check() -> _Result:
            call()
            return Level.OK, f"{store.location} allows it.", None

        return check

    write = _try("write", allows(lambda: store.put_all([(key, b"") for key in keys])))
    read = _try("read", allows(lambda: (store.get(keys[0]), store.get(absent))), _FOR_READERS)
    listing = _try("list", allows(lambda: list(store.list(prefix))), _FOR_READERS)
    yield from (write, read, listing)
    if write.level is read.level is Level.OK:
        yield _try("conditional write", lambda: _conditional_write(store, keys[0]))
    if write.level is listing.level is Level.OK:
        yield _try("delete", lambda: _delete(store, prefix, keys), _FOR_ADMINS)
        yield _try("versions", lambda: _versions(store, prefix), _FOR_ADMINS)


def _try(
    name: str, check: Callable[[], _Result], if_denied: tuple[Level, str] = (Level.PROBLEM, "")
) -> Finding:
    try:
        return Finding(f"store {name}", *check())
    except OutcomeError as error:
        level, note = if_denied if error.outcome is Outcome.DENIED else (Level.PROBLEM, "")
        fix = f"{error.detail} {note}".strip()
        return Finding(f"store {name}", level, f"{error.outcome} ({error.reason})", fix)


def _conditional_write(store: Store, empty_key: str) -> _Result:
    store.put(empty_key, b"replaced")
    if store.get(empty_key) == b"":
        return Level.OK, "A second write leaves an object as it is.", None
    detail = "A second write replaced an object, and Uncut relies on objects never changing."
    return Level.PROBLEM, detail, "Use a store that honours `If-None-Match: *` on a PUT."


def _delete(store: Store, prefix: str, keys: list[str]) -> _Result:
    store.delete(keys)
    if not any(store.list(prefix)):
        return Level.OK, "Deleted objects are gone.", None
    detail = "Objects are still listed after their deletion."
    return Level.PROBLEM, detail, "Look for a retention lock, or a cache in front of the store."


def _versions(store: Store, prefix: str) -> _Result:
    store.purge(prefix)
    if not store.hides_versions(prefix):
        return Level.OK, "Erasing leaves no old version behind.", None
    detail = "The store cannot list versions, so erasing removes only current objects."
    return Level.WARNING, detail, "Check that the bucket keeps no old or soft-deleted copies."


def _lifecycle(store: Store) -> Finding:
    try:
        rules = store.expiry_rules()
    except OutcomeError as error:
        return Finding("lifecycle", Level.WARNING, "The rules cannot be read.", error.detail)
    names = [
        repr(rule.name)
        for rule in rules
        if any(
            rule.prefix.startswith(top) or top.startswith(rule.prefix)
            for top in ("data/", "control/")
        )
    ]
    if not names:
        return Finding("lifecycle", Level.OK, "No bucket rule deletes current objects.")
    detail = (
        f"Bucket rule {', '.join(names)} deletes each object by its own age. That removes data "
        "that newer records need, and held trials."
    )
    fix = "Remove the rule's Expiration. Set --retention, and run `uncut gc` on a schedule."
    return Finding("lifecycle", Level.PROBLEM, detail, fix)


def _backend(forward: ForwardConfig | None) -> Iterator[Finding]:
    if forward is None:
        yield Finding("backend", Level.OK, "None is set: records are stored and not forwarded.")
        return
    backend = open_backend(forward)
    answer = backend.send(TRACES, b"")
    if fix := _BACKEND_FIXES.get(answer.reception):
        detail = f"{forward.endpoint} is {answer.reception} ({answer.status})."
        yield Finding("backend", Level.PROBLEM, detail, fix)
        return
    if answer.reception is Reception.ACCEPTED:
        yield Finding("backend", Level.OK, f"{forward.endpoint} accepts traces.")
    else:
        detail = f"{forward.endpoint} refused an empty trace request ({answer.status})."
        fix = "Send a real span, and watch uncut_forward_requests_total."
        yield Finding("backend", Level.WARNING, detail, fix)
    if (answer := backend.send(LOGS, b"")).reception is not Reception.ACCEPTED:
        detail = f"It takes no logs ({answer.status}). They are stored, and counted as rejected."
        yield Finding("backend", Level.WARNING, detail, "To see them, forward to a Collector.")

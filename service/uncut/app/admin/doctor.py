"""Checks the store and the backend of a set-up."""

from collections.abc import Callable, Iterator

from uncut.access.tokens import Scope
from uncut.app.admin.findings import Finding, Level
from uncut.artifacts import layout
from uncut.config import ForwardConfig
from uncut.errors import OutcomeError
from uncut.ingest.backends import Verdict, open_backend
from uncut.operations import Session, operation
from uncut.otlp.signals import LOGS, TRACES
from uncut.store import Store

_BACKEND_FIXES = {
    Verdict.UNAUTHORIZED: "Give the backend's credential with --forward-headers NAME=VALUE.",
    Verdict.UNAVAILABLE: (
        "Check that it is running, and that --forward and --forward-protocol agree: "
        "gRPC is usually port 4317, http/protobuf 4318."
    ),
}


@operation("POST", "/v1/doctor", Scope.ADMIN)
def check_setup(session: Session) -> list[Finding]:
    """Writes, reads and lists the store, looks at its lifecycle rules, and calls the backend."""
    store, forward = session.archive.store, session.output.forward if session.output else None
    return [*_store(store, session.tenant), _lifecycle(store), *_backend(forward)]


def _store(store: Store, tenant: str) -> Iterator[Finding]:
    key = layout.probe_key(tenant)
    calls: dict[str, Callable[[], object]] = {
        "write": lambda: store.put(key, b""),
        "read": lambda: (
            store.get(key),
            store.get(layout.control_prefix("holds", tenant) + "none"),
        ),
        "list": lambda: list(store.list(key)),
    }
    for name, call in calls.items():
        try:
            call()
            yield Finding(f"store {name}", Level.OK, f"{store.location} allows it.")
        except OutcomeError as error:
            fix = error.detail
            if name != "write" and error.reason == "store_policy":
                fix += " A sidecar that only writes does not need it."
            yield Finding(f"store {name}", Level.PROBLEM, f"{error.outcome} ({error.reason})", fix)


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
    if fix := _BACKEND_FIXES.get(answer.verdict):
        detail = f"{forward.endpoint} is {answer.verdict} ({answer.status})."
        yield Finding("backend", Level.PROBLEM, detail, fix)
        return
    if answer.verdict is Verdict.ACCEPTED:
        yield Finding("backend", Level.OK, f"{forward.endpoint} accepts traces.")
    else:
        detail = f"{forward.endpoint} refused an empty trace request ({answer.status})."
        fix = "Send a real span, and watch uncut_forward_requests_total."
        yield Finding("backend", Level.WARNING, detail, fix)
    if (answer := backend.send(LOGS, b"")).verdict is not Verdict.ACCEPTED:
        detail = f"It takes no logs ({answer.status}). They are stored, and counted as rejected."
        yield Finding("backend", Level.WARNING, detail, "To see them, forward to a Collector.")

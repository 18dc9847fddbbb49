"""Sends stored grades to the backend as `gen_ai.evaluation.result` events."""

from dataclasses import dataclass
from datetime import datetime

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from uncut.access.tokens import Scope
from uncut.bounding.rebuild import Rules
from uncut.errors import NotFoundError, UsageError
from uncut.ingest.backends import open_backend
from uncut.ingest.delivery import Courier
from uncut.ingest.emitter import Emitter
from uncut.metrics import Metrics
from uncut.operations import Session, operation
from uncut.otlp import envelope
from uncut.otlp.signals import LOGS
from uncut.otlp.values import STRING
from uncut.store.base import or_raise
from uncut.trials.grades import Grade, grade_by_id

EVENT_NAME = "gen_ai.evaluation.result"
_PATIENCE_SECONDS = 30
# With the explanation held to a third of a record, these always fit beside it.
_MAX_ID_BYTES = 256


@dataclass
class GradeName:
    key: str
    id: str


@dataclass
class Forwarded:
    sent: int = 0
    rejected: int = 0


@operation("POST", "/v1/grade-forwards", Scope.REVIEW)
def forward_grades(session: Session, grades: list[GradeName]) -> Forwarded:
    """Sends stored grades to the backend, within its limits. Those since erased are left out."""
    output = session.output
    if not (output and output.forward):
        raise UsageError("there is no backend to send grades to: set forward")

    rules = Rules(output.limits)

    def encode(name: GradeName) -> list[envelope.Record]:
        try:
            grade = grade_by_id(session.archive, session.tenant, name.key, name.id)
        except NotFoundError:
            return []
        return envelope.split(_request(grade, rules).SerializeToString())

    encoded = or_raise(session.archive.store.in_parallel(encode, grades))
    records = [record for found in encoded for record in found]
    courier = Courier(open_backend(output.forward), Metrics(), _PATIENCE_SECONDS)
    rejected = sum(courier.deliver([batch]) for batch in Emitter(output).pack(LOGS, records))
    return Forwarded(len(records) - rejected, rejected)


def _texts(grade: Grade, rules: Rules) -> tuple[list[KeyValue], bool, int]:
    """The grade's text attributes as they leave, whether any changed, and the secrets masked."""
    limits, allow_list = rules.limits, rules.allow_list

    def id_room(key: str, value: str | None) -> tuple[str, str | None, int]:
        may_leave = not allow_list or allow_list.permits_text(key.encode(), (value or "").encode())
        return key, value, _MAX_ID_BYTES * may_leave

    may_quote = not allow_list  # a grader's own words may quote the transcript
    explanation_room = limits.max_record_bytes // 3 * may_quote
    attributes, truncated, secrets = [], False, 0
    for key, value, room in (
        ("gen_ai.evaluation.name", grade.grader.name, _MAX_ID_BYTES),
        ("gen_ai.evaluation.score.label", grade.label, _MAX_ID_BYTES * may_quote),
        ("gen_ai.evaluation.explanation", grade.explanation, explanation_room),
        id_room("gen_ai.response.id", grade.response_id),
        id_room("error.type", None if grade.status == "scored" else grade.status),
        id_room("eval.run.id", grade.run_id),
        id_room("eval.trial.id", grade.trial_id),
    ):
        whole = (value or "").encode()
        shown = rules.excerpts.show(STRING, whole, 0, len(whole), min(room, limits.max_value_bytes))
        truncated |= not shown.is_intact
        secrets += shown.secrets
        if shown.content:
            attributes.append(_text_attribute(key, shown.content.decode()))
    return attributes, truncated, secrets


def _request(grade: Grade, rules: Rules) -> ExportLogsServiceRequest:
    attributes, truncated, secrets = _texts(grade, rules)
    if secrets:
        attributes.append(KeyValue(key="uncut.redacted", value=AnyValue(int_value=secrets)))
    if grade.score is not None:
        score = AnyValue(double_value=grade.score)
        attributes.append(KeyValue(key="gen_ai.evaluation.score.value", value=score))
    attributes += [
        _text_attribute("uncut.grade.grader_sha256", grade.grader.sha256),
        _text_attribute("uncut.grade.digest", grade.digest),
        KeyValue(key="uncut.truncated", value=AnyValue(bool_value=truncated)),
    ]
    time_ns = int(datetime.fromisoformat(grade.graded_at).timestamp()) * 10**9
    record = LogRecord(
        time_unix_nano=time_ns,
        observed_time_unix_nano=time_ns,
        event_name=EVENT_NAME,
        trace_id=bytes.fromhex(grade.key[:32]),
        span_id=bytes.fromhex(grade.span_id or ""),
        attributes=attributes,
    )
    request = ExportLogsServiceRequest()
    group = request.resource_logs.add()
    group.resource.attributes.append(_text_attribute("service.name", "uncut"))
    group.scope_logs.add(log_records=[record]).scope.name = "uncut.grade"
    return request


def _text_attribute(key: str, value: str) -> KeyValue:
    return KeyValue(key=key, value=AnyValue(string_value=value))

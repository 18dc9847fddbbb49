"""Decides whether a record fits its limits as it is, and has it rebuilt if not."""

import functools
from typing import NamedTuple

from google.protobuf.message import DecodeError, Message

from uncut.bounding import facts
from uncut.bounding.facts import FactWriter
from uncut.bounding.limits import MAX_NAME_BYTES, Limits
from uncut.bounding.rebuild import MAX_ID_BYTES, Cut, Draft, Rules
from uncut.otlp import envelope
from uncut.otlp.envelope import FRAMING_BYTES, Origin, Record, Shell
from uncut.otlp.outline import RECORD_SHAPES, RESOURCE_GROUP, SCOPE_GROUP, Allowance, Outline, Shape
from uncut.otlp.signals import TRACES, Signal
from uncut.otlp.values import ARRAY, BYTES, MAP, STRING, Value, read_value
from uncut.otlp.views import RecordView
from uncut.otlp.wire import fields

_NO_SHELL = Shell(b"", b"")
_NO_ORIGIN = Origin(_NO_SHELL, _NO_SHELL)
_FACTS_PER_VALUE = len(facts.VALUE_SUFFIXES)


class BoundedOrigin(NamedTuple):
    origin: Origin
    truncated: bool


class Bounded(NamedTuple):
    """A record that fits its limits once its facts, and those of its cuts, are appended."""

    record: Record
    truncated: bool
    cuts: list[Cut]


class Bounder:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._rules = Rules(limits)
        self._withholding = self._rules.allow_list is not None
        self._always_fits_bytes = min(limits.max_value_bytes, MAX_NAME_BYTES)

    def bound_origin(self, origin: Origin, allowance: Allowance) -> BoundedOrigin:
        # A quarter each, so that one record under both always fits a downstream request.
        room = min(self.limits.max_record_bytes, self.limits.max_forward_bytes // 4)
        resource = self._bound_shell(RESOURCE_GROUP, origin.resource, room, allowance)
        scope = self._bound_shell(SCOPE_GROUP, origin.scope, room, allowance)
        if (resource, scope) == (origin.resource, origin.scope):
            return BoundedOrigin(origin, False)
        return BoundedOrigin(Origin(resource, scope), True)

    def _bound_shell(self, shape: Shape, shell: Shell, room: int, allowance: Allowance) -> Shell:
        def decoded(candidate: Shell) -> Message | None:
            pair = (candidate, _NO_SHELL) if shape is RESOURCE_GROUP else (_NO_SHELL, candidate)
            return _decoded(TRACES, Record(Origin(*pair), b""))

        data = shell.before + shell.after
        outline = Outline.of(shape, data, allowance)
        fitting = decoded(shell) if len(data) <= room and self._fits(outline, 0) else None
        if fitting is not None and not self._withholding:
            return shell
        data = Draft(outline, self._rules, 0).fit(room).data
        rebuilt = Shell.of(data, fields(data, 0, len(data)))
        return shell if fitting is not None and fitting == decoded(rebuilt) else rebuilt

    def bound(self, view: RecordView, under: BoundedOrigin, writer: FactWriter) -> Bounded:
        limits, data = self.limits, view.record.data
        slots = limits.max_attributes - writer.record_count
        if (
            view.flat is not None
            and len(data) <= self._always_fits_bytes
            and len(view.flat.attributes) <= slots
            and b"uncut" not in data
            and not self._withholding
            and view.has_valid_ids
        ):
            return Bounded(Record(under.origin, data), under.truncated, [])

        forwardable = limits.max_forward_bytes - under.origin.size - FRAMING_BYTES
        room = min(limits.max_record_bytes, forwardable) - writer.record_size(view.size)
        outline = view.outline
        unchanged = Bounded(Record(under.origin, data), under.truncated, [])
        fitting = None
        if len(data) <= room and self._fits(outline, slots):
            fitting = _decoded(view.signal, Record(_NO_ORIGIN, data))
        if fitting is not None and not self._withholding:
            return unchanged

        for_facts = min(len(outline.attributes), facts.MAX_VALUES_WITH_FACTS)
        rebuilt = Draft(outline, self._rules, slots).fit(room, for_facts * writer.usual_value_size)
        if fitting is not None and fitting == _decoded(
            view.signal, Record(_NO_ORIGIN, rebuilt.data)
        ):
            return unchanged
        room -= len(rebuilt.data)
        slots -= rebuilt.attribute_count
        cuts = []
        for cut in [] if self._withholding else rebuilt.cuts:
            room -= writer.value_size(cut.key)
            slots -= _FACTS_PER_VALUE
            if room < 0 or slots < 0:
                break
            cuts.append(cut)
        return Bounded(Record(under.origin, rebuilt.data), True, cuts)

    def _fits(self, outline: Outline, slots: int) -> bool:
        """Whether every part is within its own limit. Validity is left to the protobuf library."""
        shape, data, limits = outline.shape, outline.data, self.limits
        attributes = outline.attributes
        if len(attributes) > slots or facts.forged_keys(data, attributes):
            return False
        for key, value, (_, _, start, end) in attributes:
            if len(key) > MAX_NAME_BYTES or _size(value, end - start) > limits.max_value_bytes:
                return False
        body_size = 0
        for field_tag, _, start, end in outline.fields:
            if field_tag == shape.body:  # a parser merges repeats
                body_size += _size(read_value(data, start, end), end - start)
            elif end - start > _text_limit(shape, field_tag, limits):
                return False
        singular = [field[0] for field, _ in outline.children if not shape.children[field[0]][1]]
        return (
            outline.whole
            and body_size <= limits.max_value_bytes
            and len(singular) <= 1
            and all(self._fits(child, limits.max_attributes) for _, child in outline.children)
        )


@functools.cache
def fact_writer(signal: Signal, ref_length: int, url_prefix: bytes) -> FactWriter:
    return FactWriter(RECORD_SHAPES[signal].attributes, ref_length, url_prefix)


def _text_limit(shape: Shape, field_tag: int, limits: Limits) -> int:
    if field_tag == shape.message:
        return limits.max_value_bytes
    if field_tag == shape.name or field_tag in shape.notes:
        return MAX_NAME_BYTES
    return MAX_ID_BYTES if field_tag in shape.id_lengths else limits.max_record_bytes


def _size(value: Value, encoded_size: int) -> int:
    if not value.plain:
        return encoded_size
    return value.end - value.start if value.kind in (STRING, BYTES, ARRAY, MAP) else 0


def _decoded(signal: Signal, record: Record) -> Message | None:
    try:
        return signal.request.FromString(envelope.join([record]))
    except DecodeError:
        return None

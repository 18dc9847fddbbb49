"""Turns a finished transcript into the public model, with each gap at its turn."""

import base64
import hashlib

from uncut.transcript.assembly import Transcript
from uncut.transcript.entries import Entry, ModelCall
from uncut.transcript.gaps import gap
from uncut.transcript.manifest import iso_time
from uncut.transcript.messages import File, Flaw, Reasoning, Unknown
from uncut.transcript.observations import Observation
from uncut.trials.model import Gap, Media, Note, Step, ToolCall, Turn


class Publisher:
    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._index: dict[Entry | None, int] = {e: n for n, e in enumerate(transcript.entries)}

    def turns(self) -> list[Turn]:
        pairs = zip(self._transcript.entries, self._transcript.depths, strict=True)
        return [self._turn(entry, depth) for entry, depth in pairs]

    def steps(self) -> list[Step]:
        return [self._step(call) for call in self._transcript.calls]

    def findings(self, observations: list[Observation]) -> tuple[list[Gap], list[Note]]:
        gaps, notes = [], []
        entries, calls = self._transcript.entries, self._transcript.calls
        with_calls = {call.reply.place.tool for call in calls}
        for index, entry in enumerate(entries):
            flaws = [*entry.flaws, *entry.message.flaws, *_unpaired(entry, with_calls)]
            gaps += [gap(*flaw, index, entry.sources[0].ref) for flaw in dict.fromkeys(flaws)]
            notes += [Note(*note, index) for note in dict.fromkeys(entry.notes)]
        for seen in observations:
            turn = self._index.get(self._transcript.homes.get(seen))
            flaws, name = list(seen.flaws), repr(seen.source.name[:200])
            for what, count in (
                ("attributes", seen.dropped_attributes),
                ("events", seen.dropped_events),
            ):
                if count:
                    detail = f"The sender dropped {count:,} {what} of {name}."
                    flaws.append(Flaw(f"dropped_{what}", detail))
            gaps += [gap(*flaw, turn, seen.source.ref) for flaw in dict.fromkeys(flaws)]
            notes += [Note("recovered", remark, turn) for remark in dict.fromkeys(seen.remarks)]
        return gaps, notes

    def lost_calls(self) -> list[Gap]:
        """Replies that the model gave during the trial, and that only a later history holds."""
        detail = "The model call that gave this reply is in no record, so later steps count short."
        return [
            gap("missing_model_call", detail, index, entry.sources[0].ref)
            for index, entry in enumerate(self._transcript.entries)
            if entry.lacks_call
            or (entry.is_from_history and any(slot.execution for slot in entry.slots))
        ]

    def _turn(self, entry: Entry, depth: int) -> Turn:
        message, slot = entry.message, entry.answers
        call = entry.call or (slot.entry.call if slot else None)
        extra = dict(entry.extra)
        for part in message.all(Unknown):
            extra[f"{part.kind} ({len(extra)})" if part.kind in extra else part.kind] = part.text
        thoughts = [part.text for part in message.all(Reasoning) if part.text]
        return Turn(
            self._index[entry],
            entry.role or message.role,
            message.text,
            call.number if call else None,
            "\n".join(thoughts) or None,
            [
                ToolCall(
                    own.call.id,
                    own.call.name,
                    own.call.arguments,
                    own.executed_arguments,
                    self._index.get(own.result),
                )
                for own in entry.slots
            ],
            message.call_id or (slot.call.id if slot else None),
            slot.call.name if slot else message.name or message.given_role,
            entry.seen_text,
            [_media(file) for file in message.all(File)],
            entry.error or ("failed" if message.is_error else None),
            extra,
            entry.place.agent,
            depth,
            list({source.ref: source for source in entry.sources}.values()),
        )

    def _step(self, call: ModelCall) -> Step:
        facts = call.seen.facts
        return Step(
            call.number,
            self._index[call.reply],
            facts.request_model,
            facts.response_model,
            facts.response_id,
            facts.finish_reason,
            facts.input_tokens,
            facts.output_tokens,
            iso_time(call.seen.start_ns),
            iso_time(call.seen.end_ns),
        )


def _unpaired(entry: Entry, with_calls: set[Observation | None]) -> list[Flaw]:
    flaws = []
    call = entry.call
    answered = call and any(slot.result for reply in call.replies for slot in reply.slots)
    is_unchosen = call and call.seen.has_choices and (answered or call.follower)
    if not (is_unchosen and not any(slot.result for slot in entry.slots)):
        for slot in entry.slots:
            if slot.result is None:
                named = " ".join(filter(None, (slot.call.name, slot.call.id)))[:200]
                flaws.append(Flaw("call_without_result", f"No record has the result of {named}."))
    if entry.message.role == "tool" and entry.place.tool in with_calls:
        asked = entry.answers
        call_id = entry.message.call_id or (asked.call.id if asked else None)
        if call_id and (asked is None or asked.entry is entry):
            detail = f"No model call that is here asked for {call_id[:200]}."
            flaws.append(Flaw("result_without_call", detail))
    return flaws


def _media(file: File) -> Media:
    if file.data is None:
        return Media(file.media_type, uri=file.uri)
    digest, encoded = hashlib.sha256(file.data).hexdigest(), base64.b64encode(file.data).decode()
    return Media(file.media_type, digest, len(file.data), None, encoded)

"""Inspect AI's .eval log: a zip of a header, a file for each sample, and their summaries.

Inspect's own classes make each part. Its writer holds every sample at once, so the zip is ours.
"""

import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import IO, Any

import msgspec
from inspect_ai import log, model
from inspect_ai.scorer import Score
from inspect_ai.tool import ToolCall as InspectToolCall
from inspect_ai.tool import ToolCallError
from pydantic import BaseModel

from uncut.clock import iso_time, now_ms
from uncut.formats.reads import ExportedTrial
from uncut.trials.grades import Grade
from uncut.trials.model import Media, ToolCall, Trial, Turn

_INLINE_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
# Pydantic refuses to write, or read, much deeper values.
_MAX_DEPTH = 50
_NOT_SHOWN = "recorded by Uncut, not shown to the model"


def write(trials: Iterable[ExportedTrial], file: IO[bytes]) -> None:
    header = _Header()
    with (
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=3) as archive,
        tempfile.TemporaryFile() as summaries,
    ):
        for item in trials:
            sample = _sample(item)
            header.add(item.trial, sample)
            archive.writestr(f"samples/{sample.id}_epoch_1.json", _json(sample))
            summaries.write(b"," * (header.total > 1) + _json(sample.summary()))
        summaries.seek(0)
        with archive.open("summaries.json", "w", force_zip64=True) as member:
            member.write(b"[")
            member.writelines(iter(lambda: summaries.read(1 << 20), b""))
            member.write(b"]")
        archive.writestr("header.json", _json(header.finish()))


def _json(part: BaseModel) -> bytes:
    return part.model_dump_json(exclude_none=True).encode()


class _Header:
    def __init__(self) -> None:
        self.total = self._complete = 0
        self._models: Counter[str] = Counter()
        self._runs: set[str | None] = set()
        self._scores: dict[str, list[float]] = defaultdict(list)
        self._times: list[str] = []

    def add(self, trial: Trial, sample: log.EvalSample) -> None:
        self.total += 1
        self._complete += trial.is_complete
        self._models.update(filter(None, [trial.manifest.request_model]))
        self._runs.add(trial.run_id)
        for name, score in (sample.scores or {}).items():
            self._scores[name].append(score.as_float())
        times = [*self._times, *filter(None, (sample.started_at, sample.completed_at))]
        self._times = [min(times), max(times)] if times else []

    def finish(self) -> log.EvalLog:
        now = iso_time(now_ms())
        started_at, completed_at = self._times or (now, now)
        run = next(iter(self._runs)) if len(self._runs) == 1 else None
        spec = log.EvalSpec(
            created=now,
            task=run or "uncut",
            dataset=log.EvalDataset(name=run, samples=self.total),
            model=next(iter(self._models)) if len(self._models) == 1 else "none/none",
            config=log.EvalConfig(epochs=1),
            packages={name: version(name) for name in ("uncut", "inspect_ai")},
            metadata={"models": dict(self._models), "incomplete": self.total - self._complete},
        )
        scores = [
            log.EvalScore(
                name=name,
                scorer=name,
                scored_samples=len(values),
                unscored_samples=self.total - len(values),
                metrics={"mean": log.EvalMetric(name="mean", value=sum(values) / len(values))},
            )
            for name, values in self._scores.items()
        ]
        results = log.EvalResults(
            total_samples=self.total, completed_samples=self._complete, scores=scores
        )
        stats = log.EvalStats(started_at=started_at, completed_at=completed_at)
        return log.EvalLog(status="success", eval=spec, results=results, stats=stats)


def _sample(item: ExportedTrial) -> log.EvalSample:
    trial = item.trial
    messages = list(_conversation(trial))
    replies = [message for message in messages if isinstance(message, model.ChatMessageAssistant)]
    usage: dict[str, model.ModelUsage] = defaultdict(model.ModelUsage)
    for step in trial.steps:
        sent, made = step.input_tokens or 0, step.output_tokens or 0
        if sent or made:
            usage[step.request_model or step.response_model or "unknown"] += model.ModelUsage(
                input_tokens=sent, output_tokens=made, total_tokens=sent + made
            )
    facts = {name: value for name, value in vars(trial).items() if name not in ("turns", "steps")}
    gaps = "\n".join(f"{gap.reason}: {gap.detail}" for gap in trial.coverage.gaps)
    reasons = ", ".join(trial.summary().gap_reasons)
    error = log.EvalError(
        message=f"coverage_incomplete: {reasons}", traceback=gaps, traceback_ansi=gaps
    )
    return log.EvalSample(
        id=trial.key,
        epoch=1,
        input=next((turn.text for turn in trial.turns if turn.role == "user"), ""),
        target="",
        messages=messages,
        output=model.ModelOutput(
            model=trial.manifest.response_model or trial.manifest.request_model or "",
            choices=[model.ChatCompletionChoice(message=reply) for reply in replies[-1:]],
        ),
        scores=_scores(item.grades) if trial.is_complete else None,
        metadata=msgspec.to_builtins({**facts, "grades": item.grades}),
        model_usage=dict(usage),
        started_at=trial.manifest.started_at,
        completed_at=trial.manifest.ended_at,
        uuid=trial.key,
        error=None if trial.is_complete else error,
    )


def _scores(grades: list[Grade]) -> dict[str, Score]:
    """Two versions of one grader are two scorers, or their scores would be averaged."""
    return {
        f"{grade.grader.name}@{grade.grader.sha256[:8]}": Score(
            value=grade.score,
            answer=grade.label,
            explanation=grade.explanation,
            metadata=grade.metadata,
        )
        for grade in grades
        if grade.score is not None
    }


def _conversation(trial: Trial) -> Iterator[model.ChatMessage]:
    attempt = 1
    for turn in trial.turns:
        if turn.attempt != attempt:
            attempt = turn.attempt
            boundary = f"[attempt {attempt} starts: {_NOT_SHOWN}]"
            yield model.ChatMessageSystem(id=f"attempt-at-{turn.index}", content=boundary)
        yield from _messages(turn)


def _messages(turn: Turn) -> Iterator[model.ChatMessage]:
    content: list[model.Content] = [_media(media) for media in turn.media]
    if turn.text:
        content.insert(0, model.ContentText(text=turn.text))
    if turn.reasoning:
        content.insert(0, model.ContentReasoning(reasoning=turn.reasoning))
    # What Inspect's messages have no place for.
    others = ("step", "attempt", "name", "agent", "depth", "text_seen_by_model", "error", "extra")
    metadata = {"turn": turn.index} | {key: v for key in others if (v := getattr(turn, key))}
    if turn.tool_calls:
        metadata["tool_calls"] = msgspec.to_builtins(turn.tool_calls)
    common: dict[str, Any] = {
        "id": f"turn-{turn.index}",
        "content": content if turn.media or turn.reasoning else turn.text,
        "metadata": metadata,
    }
    if turn.role == "assistant":
        calls = [_tool_call(call) for call in turn.tool_calls]
        yield model.ChatMessageAssistant(tool_calls=calls or None, **common)
    elif turn.role == "tool":
        error = ToolCallError("unknown", turn.error) if turn.error else None
        call_id = turn.tool_call_id or f"result-{turn.index}"
        yield model.ChatMessageTool(tool_call_id=call_id, function=turn.name, error=error, **common)
    elif turn.role == "user":
        yield model.ChatMessageUser(**common)
    elif turn.role == "system":
        yield model.ChatMessageSystem(**common)
    else:
        texts = "\n".join(text for _, text in turn.texts())
        common["content"] = f"[{turn.role}: {_NOT_SHOWN}]\n{texts}"
        yield model.ChatMessageSystem(**common)


def _media(media: Media) -> model.Content:
    """A remote image stays text, so that opening the log fetches nothing."""
    if media.base64 and media.media_type in _INLINE_IMAGES:
        return model.ContentImage(image=f"data:{media.media_type};base64,{media.base64}")
    details = (media.media_type, media.uri, media.sha256 and f"sha256 {media.sha256}")
    return model.ContentText(text=f"[media, not included: {', '.join(filter(None, details))}]")


def _tool_call(call: ToolCall) -> InspectToolCall:
    call_id = call.id or f"result-{call.result_turn}"
    try:
        arguments = msgspec.json.decode(call.arguments or "{}", type=dict[str, Any])
        if _depth(arguments) > _MAX_DEPTH:
            raise ValueError
    except (ValueError, RecursionError, msgspec.DecodeError):
        problem = "The arguments are not a JSON object that Inspect can hold."
        return InspectToolCall(call_id, call.name, {"arguments": call.arguments}, problem)
    return InspectToolCall(call_id, call.name, arguments)


def _depth(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)

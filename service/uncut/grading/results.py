"""Turns what a grader returned into a score, or refuses it. No I/O."""

import json
import math
import numbers
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_RESULT_BYTES = 1 << 20
MAX_LABEL_CHARACTERS = 200
_MAX_ERROR_CHARACTERS = 4000
_MAX_DEPTH = 32


@dataclass
class GraderResult:
    """A score, or else an error."""

    score: float | None = None
    label: str | None = None
    explanation: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    @classmethod
    def failure(cls, summary: str, details: str = "") -> "GraderResult":
        """The first line sums it up. Of long details the end is kept, as a traceback's matters."""
        text = f"{summary[:_MAX_ERROR_CHARACTERS]}\n{details[-_MAX_ERROR_CHARACTERS:]}".strip()
        return cls(error=text.encode(errors="replace").decode())


def result_of(returned: object) -> GraderResult:
    """A number, a bool, or a mapping with `score`. Keys of the grader's own become metadata."""
    fields = dict(returned) if isinstance(returned, Mapping) else {"score": returned}
    try:
        if "score" not in fields:
            raise ValueError("it has no score")
        score = _plain(fields.pop("score"), 0)
        if not isinstance(score, int | float):
            raise ValueError("a score is a finite number, or true or false")
        fields = _plain(fields, 0)
        label, explanation = fields.pop("label", None), fields.pop("explanation", None)
        if not all(isinstance(text, str | None) for text in (label, explanation)):
            raise ValueError("label and explanation are text")
        if len(label or "") > MAX_LABEL_CHARACTERS:
            raise ValueError(f"a label may have {MAX_LABEL_CHARACTERS} characters")
        if isinstance(fields.get("metadata"), dict):
            fields = fields.pop("metadata") | fields
        if len(json.dumps([explanation, fields])) > MAX_RESULT_BYTES:
            raise ValueError("a result may take 1 MiB as JSON")
        return GraderResult(float(score), label, explanation, fields)
    except (ValueError, OverflowError) as error:
        return GraderResult.failure(f"the grader gave {reprlib.repr(returned)}, but {error}")


def _plain(value: Any, depth: int) -> Any:
    if depth > _MAX_DEPTH:
        raise ValueError("it is nested too deeply")
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's numbers and arrays
        value = value.tolist()
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral) and abs(int(value)) < 2**63:
        return int(value)
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        if not math.isfinite(number := float(value)):  # type: ignore[arg-type]
            raise ValueError("its numbers must be finite")
        return number
    if isinstance(value, Mapping):
        return {_plain(str(key), 0): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    raise ValueError(f"JSON has no {type(value).__name__}")

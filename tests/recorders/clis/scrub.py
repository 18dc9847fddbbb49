"""Copy a recording with its vendor's prompts and tool descriptions replaced by filler.

    python tests/recorders/clis/scrub.py RAW/NAME... tests/data/agents

Filler has the length of what it replaces, so sizes, cuts and markers stay true. Text is replaced
one fragment at a time. A fragment has no character that JSON escapes, so it looks the same however
deeply it is quoted. Read the result for anything missed before you commit it.
"""

import gzip
import json
import platform
import re
import sys
from pathlib import Path

import task
from google.protobuf.json_format import MessageToDict, ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

MESSAGES = {"logs": ExportLogsServiceRequest, "traces": ExportTraceServiceRequest}
FILLER = "filler text "
BREAK = re.compile(r'(\\+[nt]|["\\\n\t]|\.\.\.\[TRUNCATED[^]]*])')
# What the programs add to a tool's result.
ADDED = re.compile(
    r"<system-reminder>.*?</system-reminder>|^\[Subagent hand-back].*?$|^Async agent launched.*",
    re.DOTALL | re.MULTILINE,
)
RESULTS = ("tool_result", "function_call_output", "custom_tool_call_output")
OURS = (task.PROMPT, task.SECOND_PROMPT, task.SUBTASK, task.SECOND_SUBTASK)
OURS += (task.SUB_ANSWER, task.SIDE_ANSWER)


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def vendor_texts(value):
    """All the text of a request but what the model said and what the tools printed."""
    if not isinstance(value, dict | list):
        yield from strings(value)
    elif isinstance(value, list):
        for item in value:
            yield from vendor_texts(item)
    elif value.get("type") in RESULTS or "functionResponse" in value:
        for text in strings(value):
            yield from ADDED.findall(text)
    elif value.get("role") not in ("assistant", "model") and not is_model_item(value):
        yield from vendor_texts(list(value.values()))


def is_model_item(item):
    return item.get("type") in ("reasoning", "function_call", "custom_tool_call")


def descriptions(value):
    """Gemini CLI's spans describe the program and its tools in words that no request has."""
    if isinstance(value, list):
        for item in value:
            yield from descriptions(item)
    elif isinstance(value, dict):
        if value.get("key") in ("gen_ai.agent.description", "gen_ai.tool.description"):
            yield from strings(value["value"])
        yield from descriptions(list(value.values()))
    elif isinstance(value, str) and '"parameterSchema"' in value:
        for tool in re.findall(r'"tool":\{.*?"required":', value):
            yield from re.findall(r'"description":"((?:[^"\\]|\\.)*)', tool)


class Scrubber:
    def __init__(self, texts):
        self.fragments = {
            fragment
            for text in set(texts)
            for fragment in BREAK.split(text)[::2]
            if re.search(r"[A-Za-z]\S* +\S*[A-Za-z]", fragment)
            and not any(own in fragment or fragment in own for own in OURS)
        }

    def __call__(self, value):
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if not isinstance(value, str):
            return value
        pieces = BREAK.split(value.replace(platform.release(), "6.8.0-generic"))
        for index in range(0, len(pieces), 2):
            piece = pieces[index]
            is_cut = "[TRUNCATED" in "".join(pieces[index + 1 : index + 5])
            if piece in self.fragments or (is_cut and self.begins_a_fragment(piece)):
                pieces[index] = "".join(
                    FILLER[at % len(FILLER)] if letter.isascii() else letter
                    for at, letter in enumerate(piece)
                )
        return "".join(pieces)

    def begins_a_fragment(self, piece):
        return " " in piece and any(fragment.startswith(piece) for fragment in self.fragments)


def thin(exports):
    """Leave out Codex's timing spans, over a thousand a run, where no other record needs them."""
    scopes = [
        scope
        for export in exports
        for resource in export.get("resourceSpans", ())
        for scope in resource["scopeSpans"]
        if scope["scope"]["name"].startswith("codex")
    ]
    spans = {span["spanId"]: span for scope in scopes for span in scope["spans"]}
    kept = set()
    for span in spans.values():
        if "events" in span or "parentSpanId" not in span:
            while span and span["spanId"] not in kept:
                kept.add(span["spanId"])
                span = spans.get(span.get("parentSpanId"))
    for scope in scopes:
        scope["spans"] = [span for span in scope["spans"] if span["spanId"] in kept]
    return len(spans) - len(kept)


def load(path):
    data = gzip.decompress(path.read_bytes())
    if ".json" in path.suffixes:
        return json.loads(data)
    return MessageToDict(MESSAGES[path.name.split(".")[1]].FromString(data))


def save(path, document):
    if ".json" in path.suffixes:
        data = json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()
    else:
        data = ParseDict(document, MESSAGES[path.name.split(".")[1]]()).SerializeToString()
    path.write_bytes(gzip.compress(data, mtime=0))


def scrub(source, target):
    files = {path.name: load(path) for path in source.glob("*.gz")}
    documents = list(files.values())
    clean = Scrubber([*vendor_texts(files["model-requests.json.gz"]), *descriptions(documents)])
    expected = clean(json.loads((source / "expected.json").read_text("utf-8")))
    if left_out := thin(document for document in documents if isinstance(document, dict)):
        expected["spans_left_out"] = left_out
    target.mkdir(parents=True, exist_ok=True)
    for name, document in files.items():
        save(target / name, clean(document))
    text = json.dumps(expected, ensure_ascii=False, indent=1)
    (target / "expected.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:-1]):
        scrub(folder, Path(sys.argv[-1], folder.name))

"""The files that a tool call changes. Tools go by many names, so their words and keys decide."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from uncut.grading.examples.file_writes import Write, patch_writes
from uncut.grading.examples.shell_writes import Shell

_MAX_DEPTH = 6
_REMOVING = {"delete", "remove", "rm", "unlink", "move", "rename", "mv"}
_CHANGING = {"write", "edit", "create", "replace", "insert", "append", "patch", "update", "save"}
_CHANGING |= {"overwrite", "modify", "put", "upload", "apply", "copy", "w", "a", *_REMOVING}
_READING = {"read", "view", "open", "cat", "get", "list", "ls", "search", "grep", "find", "glob"}
_READING |= {"show", "fetch", "stat", "r"}
_SPEAKING = {"think", "answer", "finish", "submit", "message", "todo", "plan", "ask"}
_ACTION_KEYS = ("command", "operation", "action", "op", "type", "mode")
_SOURCE_KEYS = {"source", "src", "from", "old"}
_PATH_KEYS = {"path", "paths", "file", "files", "filename", "filepath", "target", "uri"}
_PATH_KEYS |= {"destination", "dest", "dst", "to", *_SOURCE_KEYS}
_CONTENT_KEYS = {"content", "contents", "text", "new", "edits", "diff", "replacement"}
_SCRIPT_KEYS = {"command", "commands", "cmd", "script", "keystrokes", "chars", "code", "input"}


class ToolReader:
    """Reads the calls of one trial in order, since one may run a script that another wrote."""

    def __init__(self) -> None:
        self._shell = Shell()

    def writes(self, tool: str, arguments: str) -> Iterator[Write]:
        try:
            given = json.loads(arguments, strict=False)
        except (ValueError, RecursionError):
            # A call that is cut short or malformed is still an attempt.
            pairs = re.findall(r'"(\w+)"\s*:\s*"((?:[^"\\]++|\\.)*+)', arguments)
            given = dict(pairs) if arguments.lstrip().startswith("{") else arguments
        if not _words(tool) & _SPEAKING:
            yield from self._writes(tool, _words(tool), given, 0)

    def _writes(self, tool: str, verbs: set[str], given: Any, depth: int) -> Iterator[Write]:
        if depth > _MAX_DEPTH:
            return
        if isinstance(given, str) and not depth:
            given = {"path": given, "input": given} if verbs & _REMOVING else {"input": given}
        if isinstance(given, list):
            for item in given:
                yield from self._writes(tool, verbs, item, depth + 1)
        if not isinstance(given, dict):
            return
        # An editor's `view` is a read, whatever the tool is called.
        for action in (given.get(key) for key in _ACTION_KEYS):
            is_word = isinstance(action, str) and re.fullmatch(r"\w+", action)
            if is_word and _words(str(action)) & (_CHANGING | _READING):
                verbs = _words(str(action))
                break
        if verbs & _READING and not verbs & _CHANGING:
            return
        if given.get("dryRun") is not True and given.get("dry_run") is not True:
            yield from self._file_writes(tool, verbs, given)
        for key, value in given.items():
            is_patch = _words(key) & {"patch", "diff"} or "patch" in verbs
            if is_patch and isinstance(value, str):
                yield from patch_writes(value)
            elif _words(key) & _SCRIPT_KEYS and not verbs & _CHANGING:
                for script in _scripts(key, value):
                    yield from self._shell.writes(script)
                    if not _words(key) & {"command", "cmd"} or verbs & {"python", "ipython"}:
                        yield from self._shell.code_writes(script)
            yield from self._writes(tool, verbs, value, depth + 1)

    def _file_writes(self, tool: str, verbs: set[str], given: dict[str, Any]) -> Iterator[Write]:
        content_keys = [k for k in given if _words(k) & _CONTENT_KEYS and "path" not in _words(k)]
        if not (verbs & _CHANGING or content_keys):
            return
        change = None if verbs & _REMOVING else "\n".join(_strings(given, 0))
        for key, value in given.items():
            words = _words(key)
            is_path = words & _PATH_KEYS and not words & {"str", "string", "text", "content"}
            if is_path and (verbs & _REMOVING or not words & _SOURCE_KEYS):
                for path in value if isinstance(value, list) else [value]:
                    if isinstance(path, str) and "\n" not in path:
                        texts = [given[k] for k in content_keys if isinstance(given[k], str)]
                        self._shell.remember(path, "\n".join(texts))
                        yield Write(path, tool, change)


def _words(name: str) -> set[str]:
    """writeFile, write_file and writefile all hold `write`."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    return words | {word.removesuffix("file") for word in words}


def _scripts(key: str, value: Any) -> list[str]:
    """A list is one command's words, unless its key or its first item says otherwise."""
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return value if key.endswith("s") or " " in value[0] else [shlex.join(value)]
    return [value] if isinstance(value, str) else []


def _strings(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list) and depth < _MAX_DEPTH:
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item, depth + 1)

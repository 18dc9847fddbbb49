"""The files that a shell script changes, read from its text. Nothing is run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from uncut.grading.examples.file_writes import Write, code_writes, commands_in, patch_writes

_MAX_DEPTH = 6
_MAX_VALUE_CHARACTERS = 1000
_TOKEN = re.compile(
    r"""\\\n|\#[^\n]*
    |(?P<operator><<<|<<-?|\d*>&[\d-]|(?:&|\d*)>[>|&]?|<|&&|\|\||\|&|[;&|()\n])
    |(?P<word>(?:\$\((?:[^()]++|\([^()]*+\))*+\)|`[^`]*+`|'[^']*+'|"(?:[^"\\]++|\\.)*+"
        |\\[^\n]|[^\s;&|()<>\\])++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTING = re.compile(r"""\$?'([^']*)'|"((?:[^"\\]++|\\.)*+)"|\\(.)""", re.DOTALL)
_SUBSTITUTION = re.compile(r"""'[^']*'|\$\(((?:[^()]++|\([^()]*+\))*+)\)|`([^`]*)`""")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_KEYWORDS = {"if", "then", "elif", "else", "do", "while", "until", "{", "!", "export", "local"}
_WRAPPERS = {
    "sudo",
    "env",
    "time",
    "timeout",
    "nohup",
    "nice",
    "command",
    "exec",
    "xargs",
    "busybox",
}
_WRAPPERS |= {"uv", "poetry", "npx", "docker", "kubectl", "ssh"}
_SHELLS = {"sh", "bash", "zsh", "dash", "eval", "source", "."}
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|deno|bun")
_REMOVERS = {"rm", "unlink", "shred", "truncate", "mv", "trash", "remove-item", "del"}
_WRITERS = {"tee", "sponge", "touch", "chmod", "ed", "ex", "vi", "vim", "nvim", "nano"}
_WRITERS |= {"set-content", "add-content", "out-file", "patch"}
_COPIERS = {"cp", "ln", "install", "rsync", "scp"}
_IN_PLACE = {
    **dict.fromkeys(("sed", "gsed", "yq"), r"-[nErsuz]*i.*|--in-?place.*"),
    **dict.fromkeys(("perl", "ruby"), r"-[0-9pnlaw]*i.*"),
    **dict.fromkeys(("awk", "gawk"), r"(-i)?inplace"),
}
_OUTPUT_OPTIONS = {"curl": r"-[fsSL]*o|--output", "wget": r"-q?O", "sort": "-o"}
_KNOWN = {*_SHELLS, *_REMOVERS, *_WRITERS, *_COPIERS, *_IN_PLACE, *_OUTPUT_OPTIONS} - {"."}
_KNOWN |= {"git", "find", "dd", "grep", "cat", "echo", "pip", "pytest", "add", "npm"}


@dataclass
class _Command:
    words: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    # A here-document or here-string.
    text: str = ""
    substitutions: list[str] = field(default_factory=list)
    piped_from: "_Command | None" = None


class Shell:
    """`files` holds what the agent wrote earlier, by name, in case it runs or applies one."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}
        self._variables: dict[str, list[str]] = {}

    def remember(self, path: str, content: str) -> None:
        self.files[_base(path)] = content

    def writes(self, script: str, depth: int = 0) -> Iterator[Write]:
        for command in _commands(script) if depth < _MAX_DEPTH else ():
            for inner in command.substitutions:
                yield from self.writes(inner, depth + 1)
            feeder = command.piped_from or _Command()
            words = self._expand(command.words)
            read = [self.files.get(_base(path), "") for path in (*command.inputs, *feeder.words)]
            fed = command.text or feeder.text or "".join(read) or " ".join(feeder.words[1:])
            if words[:1] and _base(words[0]) == "xargs":
                words += self._expand(feeder.words[1:])
            for path in self._expand(command.outputs):
                self.remember(path, fed or " ".join(words[1:]))
                yield Write(path, "shell redirection", " ".join([*words, fed]))
            yield from self._run(words, fed, depth)

    def code_writes(self, code: str, depth: int = 0) -> Iterator[Write]:
        yield from code_writes(code)
        for command in commands_in(code):
            yield from self.writes(command, depth + 1)

    def _expand(self, words: list[str]) -> list[str]:
        expanded = []
        for word in words:
            # Only the end of a path says what kind of file it is.
            if (use := re.search(r"\$\{?(\w+)\}?$", word)) and use[1] in self._variables:
                expanded += [word[: use.start()] + value for value in self._variables[use[1]]]
            elif re.fullmatch(r"\$\((find|ls|git ls-files) .*\)", word):
                expanded += re.findall(r"[^\s'\"()]+", word)[2:]
            elif braces := re.fullmatch(r"([^\s{]*)\{([^\s{},]*,[^\s{}]*)\}(\S*)", word):
                expanded += [braces[1] + part + braces[3] for part in braces[2].split(",")[:20]]
            else:
                expanded.append(word)
        return expanded

    def _run(self, words: list[str], fed: str, depth: int) -> Iterator[Write]:
        if not (words := self._unwrapped(words)) or depth >= _MAX_DEPTH:
            return
        name, arguments = _base(words[0]).lower(), words[1:]
        operands = [word for word in arguments if not word.startswith("-")]
        change = " ".join([*arguments, fed])
        if name == "git" and (verb := _git_verb(arguments)):
            name, operands = f"git {verb}", operands[operands.index(verb) + 1 :]
        is_trial_run = {"--check", "--dry-run", "--stat", "--staged"}.intersection(arguments)
        changed: list[str] = []
        if is_trial_run:
            return
        if name in ("patch", "git apply", "git am", "apply_patch", "applypatch"):
            for patch in (fed, *arguments, *(self.files.get(_base(w), "") for w in operands)):
                yield from patch_writes(patch)
        if name in _REMOVERS or name in ("git rm", "git mv"):
            yield from (Write(path, name, None) for path in operands[:-1])
            yield from (
                Write(path, name, change if "mv" in name else None) for path in operands[-1:]
            )
        elif name in _WRITERS or name in ("git checkout", "git restore"):
            changed = operands
        elif name in _COPIERS and len(operands) > 1:
            *sources, target = operands
            is_folder = not re.search(r"\w\.\w|^\.\w", _base(target))
            changed = (
                [f"{target.rstrip('/')}/{_base(s)}" for s in sources] if is_folder else [target]
            )
            change = "".join(self.files.get(_base(source), "") for source in sources)
        elif name in _IN_PLACE and any(re.fullmatch(_IN_PLACE[name], word) for word in arguments):
            name, changed = (
                f"{name} -i",
                [w for w in operands if not re.match(r"s([/|#,]).*\1.*\1", w)],
            )
        elif name in _OUTPUT_OPTIONS:
            pairs = zip(arguments, arguments[1:], strict=False)  # noqa: RUF007
            changed = [
                path for option, path in pairs if re.fullmatch(_OUTPUT_OPTIONS[name], option)
            ]
        elif name == "dd":
            changed = [word[3:] for word in arguments if word.startswith("of=")]
        elif name == "npm" and operands[:2] in (["pkg", "set"], ["pkg", "delete"]):
            changed = ["package.json"]
        elif name == "find":
            yield from self._find(arguments, depth)
        else:
            yield from self._run_program(words, fed, depth)
        yield from (Write(path, name, change) for path in changed)

    def _unwrapped(self, words: list[str]) -> list[str]:
        start = 0
        for word in words:
            if assignment := _ASSIGNMENT.fullmatch(word):
                value = assignment[2][-_MAX_VALUE_CHARACTERS:]
                self._variables[assignment[1]] = self._expand([value])[:20]
            elif word not in _KEYWORDS:
                break
            start += 1
        words = words[start:]
        if len(words) > 3 and words[0] == "for":
            self._variables[words[1]] = [word[-_MAX_VALUE_CHARACTERS:] for word in words[3:50]]
        if not words or _base(words[0]) not in _WRAPPERS:
            return words
        for at, name in enumerate(map(_base, words)):
            if name in _KNOWN or name in self.files or _INTERPRETER.fullmatch(name):
                return words[at:]
        return ["sh", "-c", words[-1]] if " " in words[-1] else []

    def _find(self, arguments: list[str], depth: int) -> Iterator[Write]:
        names = [
            arguments[at + 1]
            for at, word in enumerate(arguments[:-1])
            if word in ("-name", "-iname", "-path") and arguments[at - 1] not in ("!", "-not")
        ]
        if "-delete" in arguments:
            yield from (Write(name, "find -delete", None) for name in names)
        for option in {"-exec", "-execdir"}.intersection(arguments):
            command = arguments[arguments.index(option) + 1 :]
            command = [word for word in command if word not in (";", "+")]
            for name in names[:20]:
                yield from self._run([word.replace("{}", name) for word in command], "", depth + 1)

    def _run_program(self, words: list[str], fed: str, depth: int) -> Iterator[Write]:
        name = _base(words[0])
        is_shell = name in _SHELLS
        if is_shell or _INTERPRETER.fullmatch(name):
            operands = [word for word in words[1:] if not word.startswith("-")]
            inline = [at for at, w in enumerate(words[:-1]) if re.fullmatch(r"-[a-z]*c|-e", w)]
            if name == "eval":
                program = " ".join(operands)
            elif inline:
                program = words[inline[-1] + 1]
            else:
                program = (
                    self.files.get(_base(operands[0]), "") if operands and "-" not in words else fed
                )
        else:
            program = self.files.get(name, "") if "/" in words[0] else ""
            is_shell = not name.endswith((".py", ".js"))
        yield from (self.writes if is_shell else self.code_writes)(program, depth + 1)


def _base(path: str) -> str:
    return path.rpartition("/")[2]


def _git_verb(arguments: list[str]) -> str | None:
    pairs = zip(["", *arguments], arguments, strict=False)
    return next((w for before, w in pairs if w[:1] != "-" and before not in ("-C", "-c")), None)


def _commands(script: str) -> list[_Command]:
    commands, position, redirection = [_Command()], 0, ""
    here_documents: list[tuple[_Command, str]] = []
    while token := _TOKEN.search(script, position):
        position, command = token.end(), commands[-1]
        if written := token["word"]:
            word = _QUOTING.sub(_unquoted, written)
            for found in _SUBSTITUTION.finditer(written):
                command.substitutions += filter(None, found.groups())
            if redirection == "<<<":
                command.text = word
            elif redirection.startswith("<<"):
                here_documents.append((command, word))
            elif redirection:
                (command.inputs if redirection == "<" else command.outputs).append(word)
            else:
                command.words.append(word)
            redirection = ""
        elif (operator := token["operator"]) and set(operator) & set("<>"):
            redirection = "" if re.search(r"&[\d-]", operator) else operator
        elif operator:
            redirection = ""
            commands.append(_Command(piped_from=command if operator in ("|", "|&") else None))
            while operator == "\n" and here_documents:
                owner, marker = here_documents.pop(0)
                end = re.compile(rf"^[ \t]*{re.escape(marker)}\r?$|\Z", re.M).search(
                    script, position
                )
                assert end
                owner.text, position = script[position : end.start()], end.end()
    return commands


def _unquoted(match: re.Match[str]) -> str:
    if match[2] is not None:
        return re.sub(r'\\(["\\$`])', r"\1", match[2])
    return match[1] or match[3] or ""

"""Python reprs, which some libraries record in place of JSON. They are parsed, never run."""

import ast
import re
import warnings
from typing import Any

# Strings are matched so that they are passed over. An open one runs to the end, in one scan.
_STRING_OR_OBJECT = re.compile(r"""'(?:[^'\\]++|\\.)*+'?|"(?:[^"\\]++|\\.)*+"?|<[^<>]*+>""")
_ENUM_MEMBER = re.compile(r"<[\w.]+: (.+)>")


def parse(text: str) -> Any:
    """The value as JSON would hold it, or None if `text` is not a whole repr.

    `Name(a=1)` becomes `{"a": 1}`, an enum's member its value, and `<anything else>` a string.
    """
    source = _STRING_OR_OBJECT.sub(_as_literal, text)
    try:
        with warnings.catch_warnings(action="ignore"):  # of escapes that Python does not know
            return _value(ast.parse(source, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None


def _as_literal(match: re.Match[str]) -> str:
    if not match[0].startswith("<"):
        return match[0]
    member = _ENUM_MEMBER.fullmatch(match[0])
    return member[1] if member else repr(match[0])


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str(text)):  # a lone surrogate cannot be written as UTF-8
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case ast.Constant(value=None | int() | float() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {str(_value(k)): _value(v) for k, v in zip(keys, values, strict=True)}
        case ast.Call(func=ast.Name(), args=[], keywords=keywords):
            return {str(keyword.arg): _value(keyword.value) for keyword in keywords}
        case ast.Call() | ast.Name() | ast.Set() | ast.Constant():  # a date, `nan`, bytes
            return ast.unparse(node)
    raise ValueError("not a repr")

"""Secrets that show by their form: well-known keys, private keys and passwords in URLs.

Each finder yields the ranges of the secrets in a text, in time linear in its length. `HINTS`
matches wherever one of them could, also in JSON-escaped text and amid protobuf framing, so no
hint may depend on what comes before or after a secret.
"""

import re
from collections.abc import Iterator
from typing import Any

import re2

Range = tuple[int, int]

_KNOWN_KEYS = b"|".join(
    [
        rb"sk-(?:ant|proj|svcacct|admin|or|lf)-[\w-]{16,}",  # Anthropic, OpenAI, and their kin
        rb"sk-[\w-]{20,}",
        rb"[sr]k_(?:live|test)_\w{16,}|whsec_[A-Za-z0-9+/=]{24,}",  # Stripe
        rb"(?:AKIA|ASIA)[A-Z0-9]{16,}|ABSK[A-Za-z0-9+/=]{60,}",  # AWS, Bedrock
        rb"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
        rb"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|gl(?:pat|rt|dt|ptt)-[\w-]{20,}",
        rb"xox[abeprs]-[\w-]{10,}|xapp-\d-[\w-]{10,}|hooks\.slack\.com/services/[\w/]{20,}",
        rb"(?:hf|gsk|npm|r8)_[A-Za-z0-9]{30,}|(?:xai|pplx)-[A-Za-z0-9]{30,}",
        rb"(?:nvapi|tvly)-[\w-]{24,}|lsv2_(?:pt|sk)_\w{24,}|pypi-AgE[\w-]{30,}",
        rb"dckr_pat_[\w-]{20,}|hv[sb]\.[\w-]{24,}|glsa_\w{30,}|glc_[A-Za-z0-9+/=]{30,}",
        rb"dapi[0-9a-f]{32,}|do[opr]_v1_[0-9a-f]{40,}|shp(?:at|ca|ss)_[0-9a-f]{32,}",
        rb"SG\.[\w-]{16,}\.[\w-]{16,}|AGE-SECRET-KEY-1[A-Z0-9]{40,}",
        rb"uncut_[\w-]{43,}",
        rb"eyJ[\w-]{8,}\.eyJ[\w-]{4,}\.[\w-]*",  # a JSON Web Token
        rb"[Bb]earer(?: +|%20)[\w.~+/=-]{16,}",
    ]
)
_BEARER = re.compile(rb"[Bb]earer(?: +|%20)")
_ALSO_STARTS_NAMES = re.compile(rb"sk-(?!ant-|proj-)|uncut_")
_WORDS = re.compile(rb"(?:[A-Z]?[a-z]{1,15}+[_.-]|[A-Z]{1,15}+_)++[A-Za-z]{0,15}")
# A percent-escape or a terminal's colour code ends in a letter or digit, but is no part of a word.
_WITHIN_WORD = re.compile(rb"(?<=[A-Za-z0-9])(?<!%[0-9A-Fa-f]{2})(?<![\[;0-9][0-9]m)(?<!\[m)")
_UNMISTAKABLE = (b"sk-ant-api", b"sk-proj-", b"ghp_", b"github_pat_")

_URL_USER = (
    rb"://[^\x00-\x20/:\"'<>\[]*:([^\x00-\x20\"<>]+)@"
    rb"|://([A-Za-z0-9]{20,})@"  # a token in place of the user
)
_PORT = re.compile(rb"\d{1,5}[/,;)']|[$%]?[{(]\w*[})]s?/")
_HOST_END = re.compile(rb"@[\w-]*+(?:[.:][\w.:-]*+[/?,']|/@)")
_PLACEHOLDER = re.compile(
    rb"\$(?:[A-Z_][A-Z0-9_]*+|[a-z_]++|\d)|\$[{(].*|\{\{.*|\{(?!\")[\w.\[\]'\"()!:]*+\}?"
    rb"|<[\w .-]*+>?|%(?:\(\w++\))?[sr]|%[A-Z_]++%"
    rb"|\[uncut:[^\]]*+\]?|\[?(?i:redacted|filtered)\]?|[*.]*+",
    re.DOTALL,
)

SCHEMES = rb"(?i:bearer|basic|token|bot|api-?key|key|negotiate|ntlm|dpop)"
# Random letters seldom run in lower case for long, so a short word in camelCase needs a capital.
_CAMEL_CASE = (
    rb"(?:[A-Z]{0,5}+[a-z]{3,20}+\d{0,4}+|[A-Z][a-z]{2}|[A-Z][a-z\d](?=[A-Z][a-z]{2}|\Z))++"
)
_WORD = rb"%s|(?:[A-Z]?[a-z]{1,2}+|[A-Z]{1,20}+)\d{0,4}+|\d++" % _CAMEL_CASE
_ONLY_WORDS = re.compile(rb"[\W_]*+(?:(?:%s)(?:[\W_]++|\Z))*+" % _WORD)
_TIME_OR_ADDRESS = re.compile(rb"\d{4}-\d\d-\d\d|0x|\w+://|arn:|sha\d+[:-]|[~.]*/[a-z.]{3,}/")
_MIXED = re.compile(rb"(?=.*\d)(?=.*[A-Za-z])[!-~]{12,}|(?=.*[a-z])(?=.*[A-Z])[A-Za-z+/=]{16,}")

_PEM_LABEL = rb"-----(BEGIN|END)[ +][A-Z0-9 +]*PRIVATE[ +]KEY(?:[ +]BLOCK)?-----"
_BASE64_LINE = re.compile(rb"[A-Za-z0-9+/]{20}")
_PLAIN_LINES = re.compile(rb"\s++[\w+/=][\w\s+/=-]*+")
# Between the lines there may be headers, indentation, line numbers or quotes.
_BASE64_LINES = re.compile(
    rb"(?s:.{0,160}?[A-Za-z0-9+/=]{20,}+)(?s:.{0,64}?[A-Za-z0-9+/=]{40,}+)*+"
)
_LAST_LINES_REVERSED = re.compile(rb"(?s:.{0,100}?[A-Za-z0-9+/=]{40,}+)++")

HINTS = [_KNOWN_KEYS, _URL_USER, _PEM_LABEL]


def compile_linear(pattern: bytes, capture: bool = True) -> Any:
    """An RE2 pattern over any bytes, valid UTF-8 or not."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.never_capture = not capture
    options.max_mem = 32 << 20  # a ceiling on its cache of states; past it, matching slows down
    return re2.compile(pattern, options)


_known_keys, _url_users, _pem_labels = map(compile_linear, HINTS)


def is_placeholder(value: bytes) -> bool:
    """Whether the value only stands for a secret, as `$TOKEN`, `<key>` and `***` do."""
    return bool(_PLACEHOLDER.fullmatch(value))


def is_words(value: bytes) -> bool:
    """Whether it is only words and numbers, as `tests/test_oauth2.py` and `Sha256Hasher` are."""
    return bool(_ONLY_WORDS.fullmatch(value))


def looks_generated(value: bytes) -> bool:
    return bool(_MIXED.fullmatch(value)) and not (is_words(value) or _TIME_OR_ADDRESS.match(value))


def known_keys(text: bytes) -> Iterator[Range]:
    for found in _known_keys.finditer(text):
        start, end = found.span()
        if scheme := _BEARER.match(text, start):
            start = scheme.end()
        elif _WITHIN_WORD.match(text, start):  # as the sk- of task-1234
            places = [text.find(prefix, start, end) for prefix in _UNMISTAKABLE]
            start = min([place for place in places if place >= 0], default=end)
        is_doubtful = scheme or _ALSO_STARTS_NAMES.match(text, start)
        if start < end and not (is_doubtful and _WORDS.fullmatch(text, start, end)):
            yield start, end


def url_passwords(text: bytes) -> Iterator[Range]:
    if b"@" not in text:
        return
    for found in _url_users.finditer(text):
        # The match runs to the last @, since a password may hold one. It may span several URLs.
        position, last = found.span()
        while position < last:
            following = text.find(b"://", position + 3, last)
            stop = last if following < 0 else following
            if url := _url_users.match(text, position, stop):
                start, end = url.span(url.lastindex)
                if host := _HOST_END.search(text, start, end):
                    end = host.start()
                if not (_PORT.match(text, start, end) or is_placeholder(text[start:end])):
                    yield start, end
            position = stop


def private_keys(text: bytes) -> Iterator[Range]:
    """The text between a key's labels. Output that was cut earlier may show only one of them."""
    if b"PRIVATE" not in text:
        return
    start, is_open = 0, False
    for label in (*_pem_labels.finditer(text), None):
        end = label.start() if label else len(text)
        is_closed = label is not None and label[1] == b"END"
        if is_open and is_closed:
            if _BASE64_LINE.search(text, start, end) or _PLAIN_LINES.fullmatch(text, start, end):
                yield start, end
        elif is_open and (lines := _BASE64_LINES.match(text, start, end)):
            yield lines.span()
        elif is_closed and (lines := _LAST_LINES_REVERSED.match(text[start:end][::-1])):
            first = end - lines.end()
            yield first + text.endswith(b"\\n", 0, first + 1), end  # that n is not base64
        if label:
            start, is_open = label.end(), not is_closed

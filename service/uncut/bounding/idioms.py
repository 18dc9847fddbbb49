"""Secrets that show by their place in a well-known command or file, as in `sshpass -p …`.

See `credentials` for the rules on time and on `HINTS`.
"""

import re
from collections.abc import Iterator

from uncut.bounding.credentials import Range, compile_linear, is_placeholder, is_words

_ARGUMENTS = rb"(?:[^\r\n|;&\\]|\\\r?\n){0,200}?"
_QUOTED = rb"[bu]?[\"'](?!\s)((?:[^\"'\\\r\n]|\\[^nr\"']){1,512}+)[\"']"
_ARGUMENT = rb"(?:%s|(?!-|[\d.:]+:\d+\s)([^\x00-\x20\"'`\\;|]{1,512}+))" % _QUOTED
_GAP = rb"(?:\s|\\+[nrt])"

# Each idiom's first words, in RE2's syntax, and the rest of it, whose last group is the secret.
# The rest is tried once for each match of the first words, and reads a bounded stretch.
_IDIOMS = [
    (
        rb"(?:mysql|mariadb)[a-z-]* ",
        rb"%s(?<= )-p(?!rint|rune|ath |erm )%s" % (_ARGUMENTS, _ARGUMENT),
    ),
    (rb"sshpass ", rb"(?:-v )?-p ?%s" % _ARGUMENT),
    (rb"redis-cli ", rb"%s(?<= )-a %s" % (_ARGUMENTS, _ARGUMENT)),
    (
        rb"(?:docker|podman|nerdctl|skopeo|oras|registry|az|oc|cf) login ",
        rb"%s(?<= )-p[ =]?%s" % (_ARGUMENTS, _ARGUMENT),
    ),
    (rb"machine [\w.-]+%s+login " % _GAP, rb"\S{1,200}+\s{1,64}+password %s" % _ARGUMENT),
    (
        rb"(?:PASSWORD|(?i:(?:with|encrypted|login) password|identified by)) \\*'",
        rb"(?<=')([^\s'\\][^'\r\n]{0,512}+)'",
    ),
    (rb"IDENTIFIED WITH ", rb"\w{1,64}+ BY %s" % _QUOTED),
    (rb"Secret(?:Str|Bytes)\(", _QUOTED),
    (rb"(?:auth=|BasicAuth)\(", rb"[^,()\r\n]{1,100}+, ?%s" % _QUOTED),
    (rb"jdbc:oracle:\w+:", rb"\w{1,128}+/([^\s@]{1,512}+)@"),
    # AWS lists the secret key, and then any session token, after the key's id.
    (
        rb"A[KS]IA[A-Z0-9]{16}",
        rb"[^\r\n\\]{0,40}?[,\t :\"']([A-Za-z0-9+/]{40}(?![\w+/=])(?:\t[\w+/=]{100,}+)?)",
    ),
]
_first_words = compile_linear(b"|".join(b"(%s)" % first for first, _ in _IDIOMS))
_RESTS = [re.compile(rest) for _, rest in _IDIOMS]

_CURL_USER = rb" (?:-u|--user) +\\*[\"']?[\w.@-]+:"
_curl_users = compile_linear(_CURL_USER + rb"([^\x00-\x20\"'\\]+)")
_GO_ADDRESS = rb"@(?:tcp[46]?|unix)\("
_go_addresses = compile_linear(rb"\w:([^\x00-\x20\"'`]+?)%s" % _GO_ADDRESS)
_DOCKER_AUTH = rb"\"auth\\*\": ?\\*\"([A-Za-z0-9+/]{8,}=*)\\*\""
_docker_auths = compile_linear(_DOCKER_AUTH)

HINTS = [*(first for first, _ in _IDIOMS), _CURL_USER, _GO_ADDRESS, _DOCKER_AUTH]


def placed_secrets(text: bytes) -> Iterator[Range]:
    return (place for place in _places(text) if not is_placeholder(text[slice(*place)]))


def _places(text: bytes) -> Iterator[Range]:
    for first in _first_words.finditer(text):
        if rest := _RESTS[first.lastindex - 1].match(text, first.end()):
            yield rest.span(rest.lastindex or 0)
    if b"curl" in text:
        yield from (found.span(1) for found in _curl_users.finditer(text))
    if b"@" in text:
        for found in _go_addresses.finditer(text):
            if not found[1].startswith(b"//"):  # a URL, which has a finder of its own
                yield found.span(1)
    if b'"auth"' in text:
        yield from (m.span(1) for m in _docker_auths.finditer(text) if not is_words(m[1]))

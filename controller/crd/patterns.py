"""Regular expressions that mean the same to the API server, in Go, and to us."""

import re
import warnings

_MAX_REPEAT = 1000
_ESCAPE = r"\\(?:[1-7][0-7]{2}|.)"
_CLASS = rf"\[\^?\]?(?:{_ESCAPE}|[^\]\\])*\]"
_REPEAT = r"(?:[*+?]|\{\d+,?\d*\}|\{,\d*\})[?+]?"
_GROUP = r"\((?:\?(?:P<\w+>|[-a-zA-Z]*[:)]|<?.))?"
_TOKEN = re.compile(f"{_ESCAPE}|{_CLASS}|{_REPEAT}|{_GROUP}|.", re.DOTALL)
_SHARED_ESCAPE = re.compile(r"\\(?:[1-7][0-7]{2}|[0aAbBdDfnrsStvwWxz]|(?![a-zA-Z0-9])[\x00-\x7f])")
_SHARED_GROUP = re.compile(r"\((?:\?(?:P<[0-9a-zA-Z_]+>|[-ims]*[:)]))?")


def pattern_problem(pattern: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError) as error:
        return f"is not valid: {error}"
    if part := _python_only_part(pattern):
        return f"has {part}, which the API server refuses or reads otherwise; use a Rule"
    return None


def matches(pattern: str, text: str) -> bool:
    r"""In Go, \w, \d and \s are about ASCII alone. What the server has accepted must pass."""
    return bool(re.search(pattern, text, re.ASCII) or re.search(pattern, text))


def _python_only_part(pattern: str) -> str | None:
    # Go limits the product of nested counts. This holds the largest in each open group.
    largest, last = [1], 1
    for token in _TOKEN.findall(pattern):
        if not _is_shared(token):
            return str(token)
        if token[0] == "(":
            largest += [] if token.endswith(")") else [1]
        elif token == ")":
            last = largest.pop()
        elif re.fullmatch(_REPEAT, token):
            last *= max(map(int, re.findall(r"\d+", token)), default=1)
        else:
            last = 1
        if last > _MAX_REPEAT:
            return f"more than {_MAX_REPEAT} repetitions"
        if token[0] != "(":
            largest[-1] = max(largest[-1], last)
    return None


def _is_shared(token: str) -> bool:
    if token[0] == "\\":
        return bool(_SHARED_ESCAPE.fullmatch(token))
    if token[0] == "(":
        return bool(_SHARED_GROUP.fullmatch(token))
    if token[0] == "[":
        escapes = re.findall(_ESCAPE, token, re.DOTALL)
        is_posix = re.search(r".\[:\^?[a-z]+:\]", token)
        return not is_posix and r"\b" not in escapes and all(map(_is_shared, escapes))
    is_possessive = len(token) > 1 and token.endswith("+")
    return not is_possessive and not token.startswith("{,")

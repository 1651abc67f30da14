"""Telling a slip of the fingers from a different word."""

import re
from collections.abc import Iterable, Iterator

_SEPARATORS = re.compile(r"[-_./]")
_DIGITS = re.compile(r"[0-9]+")
_LONGEST = 320
"""No legal label key is longer."""


def within(one: str, other: str, edits: int) -> bool:
    """Whether so many insertions, deletions, replacements or swaps turn one into the other."""
    if one == other:
        return True
    if not edits or abs(len(one) - len(other)) > edits:
        return False
    same = 0
    while one[same : same + 1] == other[same : same + 1]:
        same += 1
    one, other = one[same:], other[same:]
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[1::-1]:
        rests.append((one[2:], other[2:]))
    return any(within(*rest, edits - 1) for rest in rests)


class Spellings:
    """Finds the known words that a word may be a slip for, without comparing it with each."""

    def __init__(self, words: Iterable[str]) -> None:
        self._by_signature: dict[tuple[str, str], list[str]] = {}
        for word in words:
            for signature in set(_signatures(word)):
                self._by_signature.setdefault(signature, []).append(word)

    def like(self, word: str) -> list[str]:
        sharing = {each for key in _signatures(word) for each in self._by_signature.get(key, ())}
        plain = _plain(word)
        edits = 1 if len(plain) < 8 else 2
        return sorted(each for each in sharing - {word} if within(plain, _plain(each), edits))


def _plain(word: str) -> str:
    return _SEPARATORS.sub("", word[:_LONGEST].lower())


def _signatures(word: str) -> Iterator[tuple[str, str]]:
    """Two words that are a slip apart have one of these in common.

    Numbers and short suffixes tell siblings apart, as in `web-1` and `web-2` or `db-ro` and
    `db-rw`, so they must be equal.
    """
    yield "=", _plain(word)
    parts = _SEPARATORS.split(_DIGITS.sub("", word[:_LONGEST].lower()))
    suffix = parts.pop() if len(parts) > 1 and len(parts[-1]) <= 2 else ""
    exact, letters = " ".join([*_DIGITS.findall(word), suffix]), "".join(parts)
    yield exact, letters
    if len(letters) == 3:
        yield exact, "".join(sorted(letters))
    if len(letters) > 3:
        for at in range(len(letters)):
            yield exact, letters[:at] + letters[at + 1 :]
    if len(letters) > 8:
        yield exact, letters[:-2]

"""Telling a slip of the fingers from a different word."""

import re
from collections.abc import Iterable

from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA, Indel

_SEPARATORS = re.compile(r"[-_./]")
_MARKS = re.compile(r"[0-9]+|(?<=[-_./])[a-z]{1,2}(?=[0-9]*$)")
_LONGEST = 320
"""No legal label key is longer."""


def nearest(word: str, known: Iterable[str], cutoff: int = 75) -> str | None:
    """The one of `known` that is most like `word`, if it is `cutoff` percent alike."""
    best = process.extractOne(word[:_LONGEST], list(known), scorer=fuzz.ratio, score_cutoff=cutoff)
    return best[0] if best else None


class Spellings:
    """Finds the known words that a word may be a slip for."""

    def __init__(self, words: Iterable[str]) -> None:
        self._groups: dict[tuple[str, ...], dict[str, str]] = {}
        for word in words:
            for group in _groups(word):
                self._groups.setdefault(group, {})[word] = _plain(word)

    def like(self, word: str) -> list[str]:
        plain = _plain(word)
        close = (
            each
            for known in filter(None, map(self._groups.get, _groups(word)))
            for text, _, each in process.extract(
                plain, known, scorer=Indel.distance, score_cutoff=2
            )
            if each != word and _is_slip(plain, text)
        )
        return sorted(set(close))


def _is_slip(one: str, other: str) -> bool:
    """The shorter a word is, the sooner a change makes another word of it."""
    if max(len(one), len(other)) <= 3:
        return sorted(one) == sorted(other)
    return len(one) >= 8 or OSA.distance(one, other) <= 1


def _plain(word: str) -> str:
    return _SEPARATORS.sub("", word[:_LONGEST].lower())


def _groups(word: str) -> list[tuple[str, ...]]:
    """A slip spares the start or the end, and what tells siblings like `db-1` or `db-ro` apart."""
    marks, plain = _MARKS.findall(word[:_LONGEST].lower()), _plain(word)
    ends = [f"{plain[:3]}^", f"${plain[-3:]}"] * (len(plain) > 6) + [""] * (len(plain) < 9)
    return [(each, *marks) for each in ends]

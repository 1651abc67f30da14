"""Exemptions from rules, in annotations and in comments, and those that excuse nothing."""

import re
from collections.abc import Iterable, Iterator

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.reading.fields import field_at
from slicekit.labels.lint.reading.sources import LINE_BREAK, Place, Source
from slicekit.labels.lint.rules import BY_NAME, Rule
from slicekit.labels.lint.spelling import nearest

ANNOTATION = "slicekit.dev/lint-ignore"

_COMMENT = re.compile(r"#(?<!\S#) *slicekit: *ignore(?: *\[([^\]\r\n]*)\]|(?! *\S))")
# What these rules find depends on an option, or on which other files are read.
_BY_OPTION = ("immutable-change", "release-collision", "orphan", "duplicate-address")
_BY_INPUT = re.compile(r"all|(selects|generic|target|slice|backend)-.*|.*-(service|identity)")

Exemption = tuple[str, object]
"""The name of a rule, and what tells where it is written."""


class Exemptions:
    def __init__(self) -> None:
        self._declared: dict[Exemption, Place] = {}
        self._used: set[Exemption] = set()
        self._by_line: dict[object, dict[int, list[Exemption]]] = {}

    def add_annotation(self, place: Place, text: str) -> list[Exemption]:
        written = place.written()
        # One that a build gives to all of its objects is used if any of them uses it.
        is_own = ANNOTATION in written.source.text
        where = (written.source.identity, written.at) if is_own else place.source.name
        return self._declare(written, where, text)

    def add_comments(self, source: Source) -> None:
        """A comment covers its line, or the next if it is alone, with all that is nested in it."""
        if source.identity in self._by_line or not _COMMENT.search(source.text):
            return
        by_line = self._by_line[source.identity] = {}
        lines = LINE_BREAK.split(source.text)
        for comment in _COMMENT.finditer(source.text):
            place, number = Place(source, comment.start()), source.position(comment.start())[0]
            if field_at(place).is_in_value:
                continue
            # A chart's helper repeats its comment in every template.
            where = (source.name, lines[number - 1].strip()) if source.origins else place
            declared = self._declare(place.written(), where, comment[1] or "all")
            for covered in _block(lines, number - 1):
                by_line.setdefault(covered + 1, []).extend(declared)

    def excuse(self, rule: Rule, annotated: Iterable[Exemption], *places: Place) -> bool:
        found = list(annotated)
        for source, at, *_ in places:
            if by_line := self._by_line.get(source.identity):
                found += by_line.get(source.position(at)[0], ())
        fitting = [each for each in found if each[0] in (str(rule), "all")]
        self._used.update(fitting)
        return bool(fitting)

    def mistakes(self, *, sees_all: bool) -> Iterator[tuple[Place, Rule, str, str, str]]:
        """The place, rule, name, problem and fix of each. `sees_all` if no input was left out."""
        for exemption, place in self._declared.items():
            name = exemption[0]
            if name != "all" and name not in BY_NAME:
                close = nearest(name, BY_NAME)
                fix = f"write {close}" if close else "list rule names with commas, or write all"
                yield place, Rule.UNKNOWN_RULE, name, f"there is no rule {quoted(name)}", fix
            elif exemption in self._used or name in _BY_OPTION:
                continue
            elif sees_all or not _BY_INPUT.fullmatch(name):
                problem = f"the exemption from {name} excuses no finding"
                yield place, Rule.UNUSED_EXEMPTION, name, problem, "remove it"

    def _declare(self, place: Place, where: object, text: str) -> list[Exemption]:
        found: list[Exemption] = [(name, where) for name in re.findall(r"[^,\s]+", text)[:100]]
        self._declared |= dict.fromkeys(found, place)
        return found


def _block(lines: list[str], first: int) -> Iterator[int]:
    """The first line with content, and those under it. A list may be as indented as its key."""
    top = None
    for number in range(first, len(lines)):
        content = lines[number].lstrip()
        if content[:1] not in ("", "#"):
            depth = len(lines[number]) - len(content) + content.startswith("- ") / 2
            if top is not None and depth <= top:
                return
            top = depth if top is None else top
            yield number

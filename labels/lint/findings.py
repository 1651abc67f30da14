"""What the linter returns."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import attrs

from slicekit.labels.lint.reading.sources import Place
from slicekit.labels.lint.rules import Severity
from slicekit.labels.text import printable

_MAX_QUOTED = 100
FAILURE = "failure"
"""What a finding is about if a build failed, or a whole source could not be read."""


class Fingerprint(NamedTuple):
    """What a finding is known by, whatever its line, its wording and the build that showed it."""

    file: str = ""
    object: str = ""
    rule: str = ""
    field: str = ""
    about: str = ""
    """The other object, or what else tells the findings of one field apart."""


@attrs.frozen(kw_only=True)
class Finding:
    """One mistake. Lines and columns count from 1, and are 0 where there is no text to point at."""

    rule: str
    severity: Severity
    message: str
    file: str = ""
    line: int = 0
    column: int = 0
    object: str = ""
    fixable: bool = False
    build: str = ""
    """The chart or Kustomize folder whose result has the mistake, if the file does not say."""
    fingerprint: Fingerprint = attrs.Factory(Fingerprint)
    excerpt: tuple[str, str] = attrs.field(default=("", ""), repr=False, eq=False)
    """The source line before the column, and from it on."""

    def at(self, place: Place) -> Self:
        source, offset, *_ = place
        if not source.has_lines:
            return attrs.evolve(self, file=source.name)
        line, column = source.position(offset)
        excerpt = source.excerpt(offset)
        if self.object.startswith("Secret ") and {*"{},"} & {*"".join(excerpt)}:
            excerpt = ("", "")  # The line may hold the data too.
        return attrs.evolve(self, file=source.name, line=line, column=column, excerpt=excerpt)

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file

    def __str__(self) -> str:
        parts = [self.location or self.object, self.severity, f"{self.message} [{self.rule}]"]
        return printable(": ".join(filter(None, parts)))


@attrs.frozen(kw_only=True)
class Report:
    """The findings of one run, in the order of the input."""

    findings: tuple[Finding, ...]
    objects: int
    kubernetes_version: str
    """The release whose rules were used."""
    notes: tuple[str, ...] = ()
    unchecked: Mapping[str, int] = attrs.Factory(dict)
    """How many charts, HelmReleases and Applications were not rendered, by kind."""

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.severity == "error")

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if each.severity == "warning")

    def passed(self, *, strict: bool = False) -> bool:
        return not (self.findings if strict else self.errors)


def quoted(text: str) -> str:
    """A user's text, fit to stand in a message."""
    return repr(text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}...")


def listed(texts: Iterable[str], most: int = 8) -> str:
    every = list(texts)
    return ", ".join(map(quoted, every[:most])) + (" and more" if len(every) > most else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], noun: str) -> str:
    return f"{counted(len(names), noun)} ({listed(names, 3)})"

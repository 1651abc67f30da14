"""The settings of one run, and what it has found."""

from collections.abc import Iterable
from pathlib import Path

import attrs

from slicekit.labels.lint.findings import Finding
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.sources import Place, Source
from slicekit.labels.lint.rules import Rule, Severity
from slicekit.labels.lint.versions import Version

_Key = tuple[Path | Source, int, Rule, str]


@attrs.define
class Record:
    finding: Finding
    place: Place
    causes: set[Path | Source]
    """The files in which a change could have brought the finding about."""
    is_flux_variable: bool


class Run:
    def __init__(self, policy: Policy, version: Version) -> None:
        self.policy = policy
        self.version = version
        self.excluded: set[str] = set()
        """The excluded files that rendered text with a finding was written in."""
        self.templates: set[str] = set()
        """The files that had placeholders, as was to be expected."""
        self._expected: set[Source] = set()
        self._records: dict[_Key, Record] = {}
        self._repeats: dict[tuple[Source, str], _Key] = {}
        self._order: dict[Path | Source, int] = {}

    def start(self, source: Source) -> None:
        """Findings are ordered by when their source was started."""
        self._order.setdefault(source.identity, len(self._order))

    def expect_placeholders(self, source: Source) -> None:
        self._expected.add(source)

    def report(
        self,
        place: Place,
        rule: Rule,
        message: str,
        *,
        object: str = "",
        build: str = "",
        mild: bool = False,
        causes: Iterable[Path | Source] = (),
        is_flux_variable: bool = False,
    ) -> None:
        """`mild` marks a case of an error rule that a server accepts and that loses no traffic."""
        source, at = written = place.written()
        if self.policy.excludes_origin(place):
            self.excluded.add(source.name)
            return
        if rule is Rule.UNRENDERED_TEMPLATE and place.source in self._expected:
            self.templates.add(source.name)
            return
        usual: Severity = "warning" if mild else rule.severity
        severity = self.policy.level(str(rule), source.path) or usual
        if severity == "off":
            return
        # Text that aliases or builds repeat is reported once, and a template once in all.
        is_template = rule is Rule.UNRENDERED_TEMPLATE
        key = (
            (source.identity, 0, rule, "") if is_template else (source.identity, at, rule, message)
        )
        record = self._records.get(key)
        # A chart's helper repeats its labels in every template, and one change mends them all.
        if not record and written is not place and rule is Rule.DUPLICATE_KEY:
            record = self._records.get(self._repeats.setdefault((place.source, message), key))
        if (
            not record
            or (record.finding.severity, severity) == ("warning", "error")
            or (record.is_flux_variable and not is_flux_variable)
        ):
            finding = Finding(
                rule=str(rule), severity=severity, message=message, object=object, build=build
            )
            self.start(source)
            record = Record(finding.at(written), written, {source.identity}, is_flux_variable)
            self._records[key] = record
        record.causes.update(causes)

    def records(self) -> list[Record]:
        return sorted(
            self._records.values(),
            key=lambda each: (self._order[each.place.source.identity], each.place.at),
        )

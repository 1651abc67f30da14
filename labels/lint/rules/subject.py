"""An object under check, and how checks report on it."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from slicekit.labels.lint.findings import Finding
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import Node, Scalar
from slicekit.labels.lint.reading.sources import Source
from slicekit.labels.lint.rules import Rule, Severity
from slicekit.labels.lint.versions import Version


@attrs.define
class Run:
    """The settings of one run, and what it has found."""

    policy: Policy
    version: Version
    findings: dict[tuple[Source, int, Rule, str], Finding] = attrs.Factory(dict)

    def report(
        self,
        source: Source,
        at: int,
        rule: Rule,
        message: str,
        *,
        object: str = "",
        mild: bool = False,
    ) -> None:
        """`mild` marks a case of an error rule that a server accepts and that loses no traffic."""
        usual: Severity = "warning" if mild else rule.severity
        severity = self.policy.rules.get(str(rule), usual)
        # Text that aliases repeat is reported once, and a template once in all.
        key = (
            (source, 0, rule, "")
            if rule is Rule.UNRENDERED_TEMPLATE
            else (source, at, rule, message)
        )
        earlier = self.findings.get(key)
        if severity != "off" and (
            not earlier or (earlier.severity, severity) == ("warning", "error")
        ):
            finding = Finding(rule=str(rule), severity=severity, message=message, object=object)
            self.findings[key] = finding.at(source, at)


@attrs.frozen
class Origin:
    """What it takes to report on an object after its tree is gone."""

    run: Run
    source: Source
    object: str
    exempt: frozenset[str]

    def report(self, at: int, rule: Rule, problem: str, fix: str, *, mild: bool = False) -> None:
        if not self.exempts(rule):
            self.run.report(
                self.source, at, rule, f"{problem}; {fix}", object=self.object, mild=mild
            )

    def exempts(self, rule: Rule) -> bool:
        return str(rule) in self.exempt or "all" in self.exempt

    def describe(self, at: int) -> str:
        """For a message about another object."""
        if not self.source.has_lines:
            return self.object
        return f"{self.object} ({self.source.name}:{self.source.position(at)[0]})"


@attrs.define
class Subject:
    manifest: Manifest
    origin: Origin
    is_fragment: bool
    """Kustomize completes it, so nothing can be said to be missing."""
    unquoted: Counter[Scalar]
    """The values of the document that need quotes, and in how many places."""
    keys: dict[str, list[Node]] = attrs.Factory(dict)
    """Where each legal label key stands."""
    is_guess: bool = False
    """The place being checked only looks like one for labels. Its schema is not known."""

    @property
    def version(self) -> Version:
        return self.origin.run.version

    @property
    def policy(self) -> Policy:
        return self.origin.run.policy

    @property
    def is_stored(self) -> bool:
        """Whether a server wrote this object out, with all that it adds."""
        return bool(self.manifest.root["metadata"]["uid"])

    def report(self, node: Node, rule: Rule, problem: str, fix: str, *, mild: bool = False) -> None:
        at = node.at or self.manifest.root.at
        self.origin.report(at, rule, problem, fix, mild=mild or self.is_guess)

    @contextmanager
    def guessing(self) -> Iterator[None]:
        self.is_guess = True
        try:
            yield
        finally:
            self.is_guess = False

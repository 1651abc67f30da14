"""What one run has found, and how checks add to it."""

from collections.abc import Callable
from pathlib import Path

import attrs

from slicekit.labels.lint.exemptions import Exemption, Exemptions
from slicekit.labels.lint.findings import Finding, Fingerprint
from slicekit.labels.lint.inputs.overlays import ASSERTION, PLAIN, Build, Overlay, Unit
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.fields import field_at, follow
from slicekit.labels.lint.reading.nodes import ABSENT, Node
from slicekit.labels.lint.reading.sources import Place, Source, in_repository, place_of
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.versions import Version

Files = tuple[Path, ...]
Move = Callable[[Path], Path]
_ABOUT_KEYS = ("duplicate-key", "deprecated-key", "reserved-prefix", "misspelt-prefix")
_ABOUT_TEXT = (*_ABOUT_KEYS, "label-key", "label-value", "label-type", "wrong-kind")
"""The findings of these rules are the same in every Kustomize build."""
_FOR_ASSERTIONS = (Rule.DUPLICATE_KEY, Rule.LABEL_KEY, Rule.LABEL_VALUE, Rule.LABEL_TYPE)


@attrs.define
class Record:
    finding: Finding
    place: Place
    written: Place
    about: "str | Origin"
    causes: set[Path | Source]
    """The files in which a change could have brought the finding about."""

    def finished(self, fixable: set[Place]) -> Finding:
        rule, about = self.finding.rule, self.about
        about = about if isinstance(about, str) else _field(about.place(ABSENT))[0]
        file, (name, field) = in_repository(self.finding.file), _field(self.place)
        fingerprint = Fingerprint(self.finding.file and file.as_posix(), name, rule, field, about)
        is_fixable = rule == str(Rule.LABEL_TYPE) and self.written in fixable
        return attrs.evolve(self.finding, fingerprint=fingerprint, fixable=is_fixable)


def _field(place: Place) -> tuple[str, str]:
    """The object and the path, as they are written, so that no build changes them."""
    manifest, path, *_ = field_at(written if (written := place.written()).is_exact else place)
    # An item goes by its name, since its number changes when others come and go.
    names = (
        step if isinstance(step, str) else key["name"].text or key["key"].text or "*"
        for step, (key, _) in zip(path, follow(manifest.root, path)[1:], strict=False)
    )
    return str(manifest).strip(), ".".join(names)


@attrs.define
class Run:
    policy: Policy
    version: Version
    is_live: bool
    """The objects are a cluster's, with all that Kubernetes adds."""
    exemptions: Exemptions = attrs.Factory(Exemptions)
    records: dict[object, Record] = attrs.Factory(dict)
    excluded: set[str] = attrs.Factory(set)
    """The excluded files that rendered text with a finding was written in."""
    superseded: dict[Path, str] = attrs.Factory(dict)
    """The files of earlier releases, each with its series."""


@attrs.define(eq=False)
class Origin:
    """What it takes to compare an object and to report on it after most of its tree is gone."""

    run: Run
    source: Source
    at: int = 0
    overlay: Overlay = PLAIN
    object: str = ""
    """Its kind and name, as in the source."""
    name: str = ""
    """As it is deployed."""
    namespace: str = ""
    """Empty if it is left open. It may then turn out to be any."""
    is_patched: bool = False
    """A build changes its labels, selectors or ports in a way that only Kustomize knows."""
    exempt: list[Exemption] = attrs.Factory(list)
    build: Build = attrs.field(init=False)
    home: Unit = attrs.field(init=False)
    """Its build or, for a plain manifest, its folder."""

    def __attrs_post_init__(self) -> None:
        self.build = self.overlay.build
        self.home = self.build if self.build.folder else self.source.folder

    def is_deployed_with(self, other: "Origin") -> bool:
        """Whether the two are in one build or, if they are plain manifests, in one source."""
        return self.build is other.build and bool(self.build.folder or self.source is other.source)

    def files(self, now: Move = Path) -> Files:
        """Its file, or those of its build, which is how a later commit knows it."""
        build, file = self.build, self.source.real_path
        own = [*build.defined_in, build.folder, *build.values] if build.folder else [file]
        return tuple(now(each) for each in own if each)

    def report(
        self,
        node: Node,
        rule: Rule,
        problem: str,
        fix: str,
        *,
        mild: bool = False,
        about: "str | Origin" = "",
    ) -> bool:
        """Says whether the finding counts.

        `mild` marks a case of an error rule that a server accepts and that may lose no traffic.
        `about` is the object that this one disagrees with, or tells the findings of a field apart.
        """
        run, place, message = self.run, self.place(node), f"{problem}; {fix}"
        source = (written := place.written()).source
        if not self.source.failure and run.exemptions.excuse(rule, self.exempt, place, written):
            return False
        if written is not place and run.policy.excludes(source.path):
            run.excluded.add(source.name)
            return False
        severity = run.policy.level(rule, source.path) or ("warning" if mild else rule.severity)
        if severity == "off" or (self.overlay is ASSERTION and rule not in _FOR_ASSERTIONS):
            return False
        # Text that aliases or builds repeat is reported once.
        other = about if isinstance(about, Origin) else self
        detail = message if other is self else (other.describe().removeprefix(other.object), fix)
        key: object = (source.identity, written.at, rule, detail)
        if str(rule) in _ABOUT_KEYS and not written.is_exact:
            key = (place.source.name, message)  # A helper or transformer repeats it everywhere.
        if series := next(filter(None, map(run.superseded.get, self.files())), None):
            key = (series, rule, message)
            if severity == "warning":
                return False
        record = run.records.get(key)
        if not record or (record.finding.severity, severity) == ("warning", "error"):
            is_in_text = str(rule) in _ABOUT_TEXT and written.is_exact
            build = "" if is_in_text else self.build.name_beside(source)
            finding = Finding(
                rule=str(rule), severity=severity, message=message, object=self.object, build=build
            )
            causes = record.causes if record else {source.identity}
            record = run.records[key] = Record(finding.at(written), place, written, about, causes)
        for each in (self, other):
            record.causes.update([each.source.identity], each.overlay.files)
        return True

    def place(self, node: Node) -> Place:
        return place_of(node, Place(self.source, self.at, True))

    def describe(self, node: Node = ABSENT) -> str:
        """For a message about another object."""
        source, at, *_ = self.place(node).written()
        where = f" ({source.name}:{source.position(at)[0]})" if source.has_lines else ""
        return self.object + where

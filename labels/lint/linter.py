"""Running every check over some input."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import attrs

from slicekit.labels.lint.findings import Report, counted
from slicekit.labels.lint.inputs.kustomize import Fragments
from slicekit.labels.lint.output import fixes
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.manifests import Unrendered, documents, lacks_header, manifests
from slicekit.labels.lint.reading.nodes import Node, Scalar, Unreadable
from slicekit.labels.lint.reading.sources import Source, StrPath, read_all
from slicekit.labels.lint.rules import Rule, conventions, ownership, places, team, workloads
from slicekit.labels.lint.rules.installs import Installs
from slicekit.labels.lint.rules.slices import Slices
from slicekit.labels.lint.rules.subject import Origin, Run, Subject
from slicekit.labels.lint.versions import NEWEST, Version

NO_MANIFESTS = (
    "no Kubernetes objects were found; name YAML or JSON files, or folders of them, whose "
    "documents have an apiVersion and a kind"
)


def lint_paths(
    *paths: StrPath, policy: Policy | None = None, kubernetes_version: str | None = None
) -> Report:
    """Checks files, and the YAML and JSON files under folders."""
    linter = Linter(policy, kubernetes_version)
    for source in read_all(paths, linter.policy.excludes):
        linter.add(source)
    return linter.finish()


def lint_text(
    text: str,
    *,
    name: str = "<text>",
    policy: Policy | None = None,
    kubernetes_version: str | None = None,
) -> Report:
    """Checks YAML or JSON. Findings give `name` as their file."""
    linter = Linter(policy, kubernetes_version)
    linter.add(Source(name, text.removeprefix("\ufeff")))
    return linter.finish()


def lint_objects(
    objects: Iterable[Mapping[str, Any]],
    *,
    policy: Policy | None = None,
    kubernetes_version: str | None = None,
) -> Report:
    """Checks objects in the form that their JSON decodes to."""
    linter = Linter(policy, kubernetes_version)
    for each in objects:
        linter.add_object(each)
    return linter.finish()


class Linter:
    """Takes sources one at a time, and holds the tree of only one document."""

    def __init__(
        self,
        policy: Policy | None = None,
        kubernetes_version: str | None = None,
        *,
        whole_kinds: Collection[str] = (),
    ) -> None:
        """`whole_kinds` are those of which every object of a cluster will have been added."""
        self.policy = policy or Policy()
        asked = kubernetes_version or self.policy.kubernetes_version
        version = Version.parse(asked) if asked else NEWEST
        self._run = Run(self.policy, min(version, NEWEST))
        self._notes = []
        if version > NEWEST:
            self._notes.append(
                f"Kubernetes {version} is newer than this linter knows, so the rules of {NEWEST} "
                "were used."
            )
        self._order: dict[Source, int] = {}
        self._objects = 0
        self._fixed = 0
        self._fixable: set[tuple[Source, int]] = set()
        self._fragments = Fragments()
        self._installs = Installs()
        self._slices = Slices(whole_kinds)

    def add(self, source: Source) -> list[Scalar]:
        """Checks a source, and returns the values in it that quotes would repair."""
        self._order[source] = len(self._order)
        is_fragment = source.path is not None and source.path in self._fragments
        repairs = []
        for document in documents(source):
            if isinstance(document, Unreadable):
                is_template = isinstance(document, Unrendered)
                rule = Rule.UNRENDERED_TEMPLATE if is_template else Rule.UNREADABLE
                self._run.report(source, document.at, rule, str(document), mild=is_template)
            elif error := lacks_header(document):
                self._run.report(source, error.at, Rule.UNREADABLE, str(error), mild=True)
            else:
                repairs += self._check(source, document, is_fragment)
        if self.policy.rules.get(str(Rule.LABEL_TYPE)) == "off":
            return []
        self._fixable.update((source, each.at) for each in repairs)
        return repairs

    def add_fixed(self, source: Source) -> None:
        """Repairs the file of a source, and checks what is left."""
        repairs = source.path and Linter(self.policy, str(self._run.version)).add(source)
        if source.path and repairs:
            try:
                fixes.add_quotes(source.path, source, repairs)
            except OSError as error:
                self._notes.append(f"Could not fix {source.name}: {error.strerror or error}.")
            else:
                self._fixed += len(repairs)
                source = Source.read(source.path)
        self.add(source)

    def add_object(self, obj: Mapping[str, Any]) -> None:
        self.add(Source("", json.dumps(obj, default=_jsonable), has_lines=False))

    def finish(self, *, allow_empty: bool = False) -> Report:
        self._installs.finish()
        self._slices.finish()
        if not self._objects and not allow_empty and not self._has_failed():
            nowhere = Source("", has_lines=False)
            self._order[nowhere] = len(self._order)
            self._run.report(nowhere, 0, Rule.NO_MANIFESTS, NO_MANIFESTS)
        ranked = sorted(
            self._run.findings.items(),
            key=lambda item: (self._order[item[0][0]], item[1].line, item[1].column),
        )
        findings = tuple(
            attrs.evolve(finding, fixable=True)
            if rule is Rule.LABEL_TYPE and source.has_lines and (source, at) in self._fixable
            else finding
            for (source, at, rule, _), finding in ranked
        )
        fixed = [f"Quoted {counted(self._fixed, 'value')}."] if self._fixed else []
        return Report(
            findings=findings,
            objects=self._objects,
            kubernetes_version=str(self._run.version),
            notes=(*self._notes, *fixed),
        )

    def _has_failed(self) -> bool:
        return any(each.severity == "error" for each in self._run.findings.values())

    def _check(self, source: Source, document: Node, is_fragment: bool) -> list[Scalar]:
        unquoted: Counter[Scalar] = Counter()
        for manifest in manifests(document):
            self._objects += 1
            origin = Origin(self._run, source, str(manifest), team.exemptions(manifest.root))
            subject = Subject(manifest, origin, is_fragment, unquoted)
            places.check_places(subject)
            workloads.check_name(subject)
            conventions.check_keys(subject)
            ownership.check_ownership(subject)
            team.check_required(subject)
            team.check_exemptions(subject)
            self._installs.add(subject)
            self._slices.add(subject)
        return fixes.quotable(source, document, unquoted)


def _jsonable(value: object) -> object:
    """Any mapping, and the dates that PyYAML makes of what kubectl reads as text."""
    return dict(value) if isinstance(value, Mapping) else str(value)

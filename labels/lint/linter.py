"""Running every check over some input."""

import gc
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs

from slicekit.labels.lint.findings import Report, counted, listed
from slicekit.labels.lint.inputs.collection import PLAIN, Inputs
from slicekit.labels.lint.inputs.overlays import Build, Overlay
from slicekit.labels.lint.output import fixes
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.manifests import (
    Manifest,
    Unrendered,
    documents,
    fills_in_variables,
    is_kustomization,
    lacks_header,
    manifests,
)
from slicekit.labels.lint.reading.nodes import Node, Scalar, Unreadable
from slicekit.labels.lint.reading.sources import Place, Source, StrPath
from slicekit.labels.lint.rules import (
    Rule,
    conventions,
    immutable,
    kinds,
    ownership,
    places,
    settings,
    team,
    workloads,
)
from slicekit.labels.lint.rules.matching import Coverage
from slicekit.labels.lint.rules.relations import Relations
from slicekit.labels.lint.rules.subject import Origin, Subject
from slicekit.labels.lint.run import Record, Run
from slicekit.labels.lint.versions import NEWEST, Version

NO_MANIFESTS = (
    "no Kubernetes objects were found; name YAML or JSON files, or folders of them, whose "
    "documents have an apiVersion and a kind"
)
_COMPLETE = Coverage(frozenset(["Pod", "Service"]))


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Trees have no cycles, yet searching the growing summaries for some takes a third of a run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@without_cycle_collection()
def lint_paths(
    *paths: StrPath, policy: Policy | None = None, kubernetes_version: str | None = None
) -> Report:
    """Checks files, and the YAML and JSON files under folders."""
    linter = Linter(policy, kubernetes_version)
    linter.add_inputs(Inputs(paths, linter.policy, linter.version))
    return linter.finish()


@without_cycle_collection()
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
        is_live: bool = False,
        observe: Callable[[Subject], None] = lambda _: None,
    ) -> None:
        """With `is_live`, the objects are a cluster's. `observe` is shown each object."""
        self.policy = policy or Policy()
        asked = kubernetes_version or self.policy.kubernetes_version
        version = Version.parse(asked) if asked else NEWEST
        self.version = min(version, NEWEST)
        self._run = Run(self.policy, self.version)
        self._is_live = is_live
        self._observe = observe
        self._notes: list[str] = []
        if version > NEWEST:
            self.note(
                f"Kubernetes {version} is newer than this linter knows, so the rules of {NEWEST} "
                "were used."
            )
        self._builds: dict[Build, Relations] = {}
        self._kinds: Counter[str] = Counter()
        self._keys: set[str] = set()
        self._patched: dict[Path | Source, list[str]] = {}
        self._has_charts = False
        self._has_rendered = False
        self._flux_fills_in_variables = False
        self._fixed = 0
        self._fixable: set[Place] = set()

    def note(self, text: str) -> None:
        self._notes.append(text)

    def add_inputs(self, inputs: Inputs, *, fix: Callable[[Path], bool] = lambda _: False) -> None:
        """`fix` says which files to repair first."""
        for source, overlays in inputs:
            if source.path and fix(source.path):
                source = self._repaired(source.path, source, overlays)
            if source.real_path and inputs.may_be_template(source.real_path):
                self._run.expect_placeholders(source)
            self.add(source, overlays)
        self._has_charts |= bool(inputs.charts)
        self._has_rendered |= inputs.render
        self._notes += inputs.notes

    def add(self, source: Source, overlays: Sequence[Overlay] = (PLAIN,)) -> list[Scalar]:
        """Checks a source as each overlay leaves it. Returns the values that need quotes."""
        self._run.start(source)
        repairs = []
        for document in documents(source):
            error = document if isinstance(document, Unreadable) else lacks_header(document)
            if error:
                is_template = isinstance(error, Unrendered)
                self._run.report(
                    Place(source, error.at),
                    Rule.UNRENDERED_TEMPLATE if is_template else Rule.UNREADABLE,
                    str(error),
                    mild=is_template or error is not document,
                    causes=overlays[0].files if source.failure else (),
                )
            elif isinstance(document, Node):
                repairs += self._check_document(source, document, overlays)
        if self.policy.level(str(Rule.LABEL_TYPE), source.path) == "off":
            return []
        self._fixable.update(Place(source, each.at) for each in repairs if source.has_lines)
        return repairs

    def add_object(self, obj: Mapping[str, Any]) -> None:
        self.add(_as_source(obj))

    def add_target(self, obj: Mapping[str, Any]) -> None:
        """An object that selectors may match, and that is not itself checked."""
        source = _as_source(obj)
        for document in documents(source):
            for each in manifests(document) if isinstance(document, Node) else ():
                origin = Origin(self._run, source, each.root.at, str(each), PLAIN)
                self._relations(PLAIN.build).add_target(Subject(each, origin))

    def finish(
        self,
        *,
        allow_empty: bool = False,
        coverage: Coverage | None = None,
        changed: frozenset[Path] | None = None,
    ) -> Report:
        """With `changed`, gives only the findings that those real paths have a part in."""
        for build, relations in self._builds.items():
            is_complete = self.policy.complete and build.is_whole
            relations.finish(coverage or (_COMPLETE if is_complete else Coverage()))
        settings.check_settings(self._run, self._kinds, self._keys)
        has_failed = any(each.finding.severity == "error" for each in self._run.records())
        has_input = self._kinds or self._has_charts or self._run.templates
        if not (has_input or allow_empty or has_failed):
            self._run.report(Place(Source("", has_lines=False), 0), Rule.NO_MANIFESTS, NO_MANIFESTS)
        records = [
            each
            for each in self._run.records()
            if (
                changed is None
                or each.causes & changed
                or each.finding.rule == str(Rule.NO_MANIFESTS)
            )
            and not (each.is_flux_variable and self._flux_fills_in_variables)
        ]
        return Report(
            findings=tuple(attrs.evolve(e.finding, fixable=self._is_fixable(e)) for e in records),
            objects=self._kinds.total(),
            kubernetes_version=str(self.version),
            notes=(*self._notes, *self._closing_notes(changed)),
        )

    def _is_fixable(self, record: Record) -> bool:
        return record.finding.rule == str(Rule.LABEL_TYPE) and record.place in self._fixable

    def _closing_notes(self, changed: frozenset[Path] | None) -> Iterable[str]:
        patched = [
            name
            for file, names in self._patched.items()
            if changed is None or file in changed
            for name in names
        ]
        if patched and not self._has_rendered:
            yield (
                f"Kustomize may change the labels, selectors or ports of "
                f"{counted(len(patched), 'object')} ({listed(patched, 3)}), so the checks that "
                "need the final object were skipped. --render runs them."
            )
        partial = [build.name for build in self._builds if not build.is_whole]
        if partial and changed is None and not self._has_rendered:
            yield (
                f"Some objects of {counted(len(partial), 'Kustomize folder')} "
                f"({listed(partial, 3)}) are not in files here. --render checks them."
            )
        if templates := sorted(self._run.templates):
            where = f"{counted(len(templates), 'template')} ({listed(templates, 3)})"
            yield f"Passed over the placeholders in {where}. Lint what they render."
        if self._run.excluded:
            yield f"Left out findings in the excluded {listed(sorted(self._run.excluded), 3)}."
        yield from settings.notes_on_patterns(self.policy)
        if self._fixed:
            yield f"Quoted {counted(self._fixed, 'value')}."

    def _repaired(self, path: Path, source: Source, overlays: Sequence[Overlay]) -> Source:
        if not (repairs := Linter(self.policy, str(self.version)).add(source, overlays)):
            return source
        try:
            fixes.add_quotes(path, source, repairs)
        except OSError as error:
            self.note(f"Could not fix {source.name}: {error.strerror or error}.")
            return source
        self._fixed += len(repairs)
        return Source.read(path)

    def _relations(self, build: Build) -> Relations:
        if build not in self._builds:
            self._builds[build] = Relations(is_live=self._is_live)
        return self._builds[build]

    def _check_document(
        self, source: Source, document: Node, overlays: Sequence[Overlay]
    ) -> list[Scalar]:
        unquoted: Counter[Scalar] = Counter()
        if is_kustomization(document, source):
            origin = Origin(self._run, source, document.at, "", overlays[0])
            subject = Subject(Manifest(document, "", "Kustomization"), origin, unquoted=unquoted)
            places.check_kustomization(subject)
            conventions.check_keys(subject)
            self._relations(overlays[0].build)
        for written in manifests(document):
            self._kinds[written.kind] += 1
            self._flux_fills_in_variables |= fills_in_variables(written)
            exempt = team.exemptions(written.root)
            is_patched = False
            for overlay in overlays:
                origin = Origin(self._run, source, written.root.at, str(written), overlay, exempt)
                subject = Subject(overlay.apply(written), origin, overlay.hides(written))
                is_patched |= subject.is_patched
                self._check(subject)
                self._relations(overlay.build).add(subject)
                if subject.unquoted and overlay is overlays[0]:
                    unquoted += subject.unquoted
            if is_patched:
                self._patched.setdefault(source.identity, []).append(str(written))
        return fixes.quotable(source, document, unquoted)

    def _check(self, subject: Subject) -> None:
        kinds.check_kind(subject)
        places.check_places(subject)
        workloads.check_name(subject)
        conventions.check_keys(subject)
        ownership.check_ownership(subject)
        immutable.check_release_labels(subject)
        team.check_required(subject)
        team.check_exemptions(subject)
        self._keys.update(subject.keys)
        self._observe(subject)


def _as_source(obj: Mapping[str, Any]) -> Source:
    return Source("", json.dumps(obj, default=_jsonable), has_lines=False)


def _jsonable(value: object) -> object:
    """Any mapping, and the dates that PyYAML makes of what kubectl reads as text."""
    return dict(value) if isinstance(value, Mapping) else str(value)

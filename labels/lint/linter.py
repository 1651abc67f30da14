"""Running every check over some input."""

import gc
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from typing import Any

from slicekit.labels.lint.exemptions import ANNOTATION
from slicekit.labels.lint.findings import FAILURE, Report, counted, listed, some
from slicekit.labels.lint.inputs.collection import Inputs
from slicekit.labels.lint.inputs.overlays import PLAIN, Overlay
from slicekit.labels.lint.output import fixes
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading import manifests as reading
from slicekit.labels.lint.reading.nodes import ABSENT, Node, Scalar, Unreadable
from slicekit.labels.lint.reading.sources import Place, Source, StrPath, shown, superseded
from slicekit.labels.lint.rules import Rule, conventions, immutable, ownership, places, team
from slicekit.labels.lint.rules.backends import Backends
from slicekit.labels.lint.rules.clusters import Clusters
from slicekit.labels.lint.rules.installs import Installs
from slicekit.labels.lint.rules.kinds import check_kind
from slicekit.labels.lint.rules.matching import Coverage, Matching
from slicekit.labels.lint.rules.pairs import FLUX_VARIABLE
from slicekit.labels.lint.rules.services import Services
from slicekit.labels.lint.rules.settings import check_settings, notes_on_patterns
from slicekit.labels.lint.rules.slices import Slices
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.rules.workloads import check_name
from slicekit.labels.lint.run import Origin, Record, Run
from slicekit.labels.lint.versions import NEWEST, Version

PASSED_OVER_TEMPLATES = "Passed over the placeholders in {}. Lint what they render."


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
    linter.add_inputs(Inputs(paths, linter.policy))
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
        linter.add(as_source(each))
    return linter.finish()


def as_source(obj: Mapping[str, Any]) -> Source:
    """Takes any mapping, and the dates that PyYAML makes of what kubectl reads as text."""
    text = json.dumps(obj, default=lambda e: dict(e) if isinstance(e, Mapping) else str(e))
    return Source("", text, has_lines=False)


class Linter:
    """Takes sources one at a time, and keeps a summary of each object to compare at the end."""

    def __init__(
        self,
        policy: Policy | None = None,
        kubernetes_version: str | None = None,
        *,
        is_live: bool = False,
        snapshot: immutable.Snapshot | None = None,
    ) -> None:
        """With `is_live`, the objects are a cluster's. `snapshot` is shown each object."""
        self.policy = policy or Policy()
        self.version = kubernetes_version or self.policy.kubernetes_version
        version = Version.parse(self.version) if self.version else NEWEST
        self._run = Run(self.policy, version, is_live)
        self.notes: list[str] = []
        if version > NEWEST:
            known = f"so the rules of {NEWEST} were used, with the removals that are announced"
            self.notes.append(f"Kubernetes {version} is newer than this linter knows, {known}.")
        self._clusters = clusters = Clusters(self.policy)
        services = Services(clusters)
        self._slices, self._backends = Slices(services, clusters), Backends(services)
        self._installs, self.matching = Installs(clusters), Matching(clusters)
        self._summaries = [clusters.add, services.add, self._slices.add, self._backends.add]
        self._summaries += [self._installs.add, self.matching.add]
        self._summaries += [snapshot.add] if snapshot else []
        self.unchecked_before = 0
        """At the base commit. A workload that is gone may have moved into a new release."""
        self._inputs = Inputs([], self.policy)
        self._order: dict[Path | Source, int] = {}
        self._kinds: Counter[str] = Counter()
        self._keys: set[str] = set()
        self._patched: list[Origin] = []
        self._partial: set[str] = set()
        self._fragments: list[str] = []
        self._flux_fills_in_variables = False
        self._fixed = 0
        self._fixable: set[Place] = set()

    def add_inputs(self, inputs: Inputs, *, fix: Callable[[Path], bool] = lambda _: False) -> None:
        """`fix` says which files to repair first."""
        self._inputs = inputs
        self._run.superseded = superseded(inputs.listed)
        for source, overlays in inputs:
            if source.path and fix(source.path):
                source = self._repaired(source.path, source, overlays)
            # Kustomize leaves the comments out of what it prints.
            is_built = source.origins and overlays[0].build.namespace is None
            for path in filterfalse(self.policy.excludes, overlays[0].files if is_built else ()):
                self._run.exemptions.add_comments(Source.read(shown(path)))
            self.add(source, overlays)

    def add(self, source: Source, overlays: Sequence[Overlay] = (PLAIN,)) -> list[Scalar]:
        """Checks a source as each overlay leaves it. Returns the values that need quotes."""
        self._order.setdefault(source.identity, len(self._order))
        self._partial.update(each.build.name for each in overlays if not each.build.is_whole)
        self._fragments += [source.name] if overlays[0].is_patch and not overlays[0].files else []
        self._run.exemptions.add_comments(source)
        repairs = []
        for document in reading.documents(source):
            error = document if isinstance(document, Unreadable) else reading.lacks_header(document)
            if error and (error is document or not overlays[0].is_patch):
                is_template = isinstance(error, reading.Unrendered)
                rule = Rule.UNRENDERED_TEMPLATE if is_template else Rule.UNREADABLE
                mild, about = is_template or error is not document, FAILURE * bool(source.failure)
                origin = Origin(self._run, source, error.at, overlays[0] if about else PLAIN)
                origin.report(ABSENT, rule, error.problem, error.fix, mild=mild, about=about)
            elif isinstance(document, Node):
                repairs += self._check_document(source, document, overlays)
        self._fixable.update(Place(source, each.at) for each in repairs if source.has_lines)
        return repairs

    def add_targets(self, source: Source, overlays: Sequence[Overlay] = (PLAIN,)) -> None:
        """Objects that selectors may match, and that are not themselves checked."""
        for each in reading.objects_in(source):
            subject = Subject(self._run, source, each, overlays[0])
            self._clusters.add(subject)
            self.matching.add(subject)

    def finish(
        self,
        *,
        allow_empty: bool = False,
        coverage: Coverage | None = None,
        changed: frozenset[Path] | None = None,
    ) -> Report:
        """With `changed`, gives only the findings that those real paths have a part in."""
        run, inputs = self._run, self._inputs
        whole = frozenset(["Pod", "Service"] if self.policy.complete else [])
        coverage = coverage or Coverage(whole, None, len(inputs.unchecked) <= self.unchecked_before)
        self._clusters.check_duplicates()
        self._installs.finish()
        self._slices.finish(has_all_services="Service" in coverage.kinds)
        selections = self._backends.finish(has_all_services="Service" in coverage.kinds)
        self.matching.finish(coverage, selections)
        check_settings(run, self._kinds, self._keys)
        is_whole = inputs.render or not (self._patched or self._partial or inputs.charts)
        sees_all = is_whole and (bool(inputs.folders) or not inputs.listed)
        unread = {e.finding.file for e in run.records.values() if not e.finding.object}
        for place, rule, name, *words in run.exemptions.mistakes(sees_all=sees_all):
            if rule is Rule.UNKNOWN_RULE or not (run.is_live or place.source.name in unread):
                Origin(run, place.source, place.at).report(ABSENT, rule, *words, about=name)
        records, templates = self._without_templates()
        records = [each for each in records if changed is None or each.causes & changed]
        if not (self._kinds or allow_empty or any(e.finding.severity == "error" for e in records)):
            run.records.clear()
            nowhere = Origin(run, Source("", has_lines=False))
            nowhere.report(ABSENT, Rule.NO_MANIFESTS, "no object was checked", inputs.advice)
            records += run.records.values()
        return Report(
            findings=tuple(each.finished(self._fixable) for each in records),
            objects=self._kinds.total(),
            unchecked=Counter(kind for kind, _ in inputs.unchecked)
            + Counter(template=len(templates), fixture=len(inputs.fixtures)),
            kubernetes_version=str(run.version),
            notes=(*self.notes, *self._notes_on(changed, templates)),
        )

    def _without_templates(self) -> tuple[list[Record], list[str]]:
        """The records in order, with one for a whole template. Then the expected templates."""
        records: list[Record] = []
        templates: dict[str, Record] = {}
        for each in self._run.records.values():
            if each.finding.rule != str(Rule.UNRENDERED_TEMPLATE):
                records.append(each)
            elif not (each.about == FLUX_VARIABLE and self._flux_fills_in_variables):
                earlier = templates.setdefault(each.finding.file, each)
                if (earlier.finding.severity, each.finding.severity) == ("warning", "error"):
                    templates[each.finding.file] = each
        expected = {
            name
            for name, each in templates.items()
            if self._inputs.may_be_template(each.place.source, is_yaml=bool(each.finding.object))
        }
        records += (each for name, each in templates.items() if name not in expected)
        for each in records:
            self._order.setdefault(each.written.source.identity, len(self._order))
        records.sort(key=lambda e: (self._order[e.written.source.identity], e.written.at))
        return records, sorted(expected)

    def _notes_on(self, changed: frozenset[Path] | None, templates: list[str]) -> Iterator[str]:
        inputs = self._inputs
        yield from inputs.notes
        patched = [e.object for e in self._patched if not changed or e.source.identity in changed]
        if patched and not inputs.render:
            yield (
                f"Kustomize may change the labels, selectors or ports of {some(patched, 'object')}"
                ", so the checks that need the final object were skipped. --render runs them."
            )
        if self._partial and changed is None and not inputs.render:
            folders = some(sorted(self._partial), "Kustomize folder")
            yield f"Some objects of {folders} are not in files here. --render checks them."
        if self._fragments and changed is None:
            files = some(self._fragments, "file")
            yield f"Took {files} for patches or assertions, which are compared with nothing."
        if templates:
            yield PASSED_OVER_TEMPLATES.format(some(templates, "template"))
        if self._run.excluded:
            yield f"Left out findings in the excluded {listed(sorted(self._run.excluded), 3)}."
        if changed is None and (old := [*map(shown, self._run.superseded)]):
            yield f"Left out any warnings and repeated errors in {some(old, 'superseded file')}."
        yield from notes_on_patterns(inputs)
        if self._fixed:
            yield f"Quoted {counted(self._fixed, 'value')}."

    def _repaired(self, path: Path, source: Source, overlays: Sequence[Overlay]) -> Source:
        if not (repairs := Linter(self.policy, self.version).add(source, overlays)):
            return source
        try:
            fixes.add_quotes(path, source, repairs)
        except OSError as error:
            self.notes.append(f"Could not fix {source.name}: {error.strerror or error}.")
            return source
        self._fixed += len(repairs)
        return Source.read(path)

    def _check_document(
        self, source: Source, document: Node, overlays: Sequence[Overlay]
    ) -> list[Scalar]:
        unquoted: list[Scalar] = []
        if reading.is_kustomization(document, source):
            subject = Subject(self._run, source, reading.Manifest(document, "", ""), PLAIN)
            subject.origin.object, unquoted = "", subject.unquoted
            places.check_kustomization(subject)
            conventions.check_keys(subject)
        for written in reading.manifests(document):
            self._kinds[written.kind] += 1
            self._flux_fills_in_variables |= reading.fills_in_variables(written)
            subjects = [Subject(self._run, source, written, each) for each in overlays]
            if annotation := written.root["metadata"]["annotations"][ANNOTATION]:
                place = subjects[0].origin.place(annotation)
                for each in subjects:
                    each.origin.exempt = self._run.exemptions.add_annotation(place, annotation.text)
            for subject in subjects:
                self._check(subject)
            unquoted += subjects[0].unquoted
            self._patched += [each.origin for each in subjects if each.origin.is_patched][:1]
        return fixes.quotable(source, document, unquoted)

    def _check(self, subject: Subject) -> None:
        check_kind(subject)
        places.check_places(subject)
        check_name(subject)
        conventions.check_keys(subject)
        ownership.check_ownership(subject)
        immutable.check_release_labels(subject)
        team.check_required(subject)
        self._keys.update(subject.keys)
        for add in () if subject.origin.overlay.is_patch else self._summaries:
            add(subject)

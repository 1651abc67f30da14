"""Where each object is defined, and so which objects go to one cluster."""

from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path

from slicekit.labels.lint.inputs.kustomize import file_in
from slicekit.labels.lint.inputs.overlays import Build, Unit
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.fields import field_at
from slicekit.labels.lint.reading.nodes import ABSENT, Node, Unreadable
from slicekit.labels.lint.reading.sources import Source
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.catalog import hook_of
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.run import Origin

_Identity = tuple[str, str, str, str]


class Clusters:
    """Two builds, or two folders or files, share a cluster unless they define the same object."""

    def __init__(self, policy: Policy) -> None:
        self._definitions: dict[_Identity, list[tuple[Origin, Node]]] = {}
        self._units = cache(Build.units)
        self._names = cache(partial(_named_clusters, policy))
        # A plain file beside a kustomization is one that Kustomize does not deploy.
        self._is_kustomized = cache(lambda home: isinstance(home, str) and file_in(Path(home)))

    def add(self, subject: Subject) -> None:
        origin, manifest = subject.origin, subject.manifest
        name = manifest.root["metadata"]["name"]
        # A hook can have one name for several events, and a generated name is never the same.
        if name and not hook_of(manifest):
            namespace = (origin.namespace or "default") if manifest.is_namespaced else ""
            identity = (manifest.group, manifest.kind, namespace, origin.name)
            self._definitions.setdefault(identity, []).append((origin, name))

    def share(self, one: Origin, other: Origin) -> bool:
        a, b = one.build, other.build
        if one.is_deployed_with(other):
            return True
        if (ours := self._names(a, one.source)) and (theirs := self._names(b, other.source)):
            return not ours.isdisjoint(theirs)
        if a.destination and b.destination and a.destination != b.destination:
            return False
        for x, y in zip(self._units(a, one.source), self._units(b, other.source), strict=False):
            if type(x) is not type(y):
                is_unlisted = self._is_kustomized(one.home) or self._is_kustomized(other.home)
                return not (is_unlisted or self.overlap(one.home, other.home))
            if x != y:
                return not self.overlap(x, y)
        return True

    def check_duplicates(self) -> None:
        """One object that a source defines twice, in different ways."""
        for definitions in self._definitions.values():
            for (first, _), (second, name) in pairwise(definitions):
                is_again = first.source is second.source and first.at != second.at
                if is_again and not first.build.twin_of and _data(first) != _data(second):
                    problem = f"{first.describe()} is defined again here, in another way"
                    fix = "rename or remove one, as only the last is kept"
                    second.report(name, Rule.DUPLICATE_OBJECT, problem, fix)

    def overlap(self, one: Unit, other: Unit) -> bool:
        return not self._repeated.get(one, set()).isdisjoint(self._repeated.get(other, ()))

    @cached_property
    def _repeated(self) -> dict[Unit, set[_Identity]]:
        """For each unit, those of its objects that are defined more than once."""
        found: dict[Unit, set[_Identity]] = {}
        for identity, definitions in self._definitions.items():
            # What is deployed together often repeats its Namespace.
            if len(definitions) > 1 and identity[1] != "Namespace":
                for origin, _ in definitions:
                    for unit in self._units(origin.build, origin.source):
                        found.setdefault(unit, set()).add(identity)
        return found


def _named_clusters(policy: Policy, build: Build, source: Source) -> set[str]:
    files, clusters = build.defined_in or [source.real_path], policy.clusters.items()
    named = ({name for name, paths in clusters if policy.matches(paths, each)} for each in files)
    return next(filter(None, named), set())


def _data(origin: Origin) -> object:
    try:
        return field_at(origin.place(ABSENT)).manifest.root.data()
    except Unreadable:
        return None  # kubectl cannot send it at all.

"""Objects that the input defines more than once: by mistake, or for different clusters."""

import json
from collections import Counter
from collections.abc import Iterator, Set
from functools import cache, cached_property
from pathlib import Path

from slicekit.labels.lint.reading.manifests import Manifest, manifests, readable_documents
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import Source
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.pods import hook_of
from slicekit.labels.lint.rules.subject import Origin, Subject

_Identity = tuple[str, str, str, str]


class Definitions:
    """Where each object of a build is defined."""

    def __init__(self) -> None:
        self._by_source: dict[Source, Counter[_Identity]] = {}
        self._origins: dict[tuple[Source, int], Origin] = {}
        """Of each definition after the first in its source."""
        self._overlap = cache(self._find_overlap)

    def add(self, subject: Subject, written: Manifest) -> None:
        source = subject.origin.source
        if subject.origin.overlay.is_patch or not source.has_lines:
            return
        identity = _identity(written)
        counts = self._by_source.setdefault(source, Counter())
        counts[identity] += 1
        if counts[identity] > 1:
            self._origins[source, written.root.at] = subject.origin

    def are_together(self, one: Origin, other: Origin) -> bool:
        """False for plain files that are plainly for different clusters or ways to install.

        The sign of that is an object that both files define, or both their folders.
        """
        a, b = one.source, other.source
        if a is b or one.overlay.build.folder or not a.path or not b.path:
            return True
        if a.path.parent == b.path.parent:
            return not self._overlap(a, b)
        return not self._overlap(a.path.parent, b.path.parent)

    def finish(self) -> None:
        for source in dict.fromkeys(source for source, _ in self._origins):
            self._report_duplicates(source)

    def _find_overlap(self, one: Source | Path, other: Source | Path) -> bool:
        """Files that belong together often each repeat their Namespace."""
        shared = self._defined_in(one) & self._defined_in(other)
        return any(kind != "Namespace" for _, kind, _, _ in shared)

    def _defined_in(self, place: Source | Path) -> Set[_Identity]:
        if isinstance(place, Source):
            return self._by_source.get(place, Counter()).keys()
        return self._by_folder.get(place, set())

    @cached_property
    def _by_folder(self) -> dict[Path, set[_Identity]]:
        found: dict[Path, set[_Identity]] = {}
        for source, counts in self._by_source.items():
            if source.path:
                found.setdefault(source.path.parent, set()).update(counts)
        return found

    def _report_duplicates(self, source: Source) -> None:
        """Reads the source again, since trees are not kept and duplicates are rare."""
        earlier: dict[_Identity, tuple[int, int]] = {}
        for manifest, digest in self._repeated(source):
            at, before = earlier.get(_identity(manifest), (0, digest))
            origin = self._origins.get((source, manifest.root.at))
            if origin and digest != before:
                first = Origin(origin.run, source, at, "one above", origin.overlay)
                problem = f"this object differs from {first.describe()}, and has the same name"
                fix = "rename or remove one, as only the last is kept"
                origin.report(
                    manifest.root["metadata"]["name"], Rule.DUPLICATE_OBJECT, problem, fix
                )
            earlier[_identity(manifest)] = manifest.root.at, digest

    def _repeated(self, source: Source) -> Iterator[tuple[Manifest, int]]:
        counts = self._by_source[source]
        for document in readable_documents(source):
            for each in manifests(document):
                is_named = each.root["metadata"]["name"] and not hook_of(each)
                if is_named and counts[_identity(each)] > 1:
                    try:
                        yield each, hash(json.dumps(each.root.data(), sort_keys=True))
                    except Unreadable:
                        continue  # kubectl cannot send it at all.


def _identity(manifest: Manifest) -> _Identity:
    return manifest.group, manifest.kind, manifest.namespace, manifest.name

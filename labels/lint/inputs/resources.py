"""The way back from what Kustomize prints to the resource, patch or kustomization that made it."""

import bisect
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from slicekit.labels.lint.inputs.overlays import Overlay
from slicekit.labels.lint.reading.manifests import Manifest, manifests, readable_documents
from slicekit.labels.lint.reading.nodes import ABSENT, Node
from slicekit.labels.lint.reading.sources import Place, Source, place_of, shown
from slicekit.labels.lint.reading.yamltree import sections


class _Written(NamedTuple):
    source: Source
    manifest: Manifest
    is_patch: bool


class ResourceMap:
    """Reads the files of the build again, but only if there is a finding to place."""

    def __init__(self, text: str, top: Path, files: Sequence[tuple[Path, Overlay]]) -> None:
        self._text = text
        self._top = top
        self._files = files

    def __call__(self, at: int) -> Place:
        number = bisect.bisect_right(self._sections, at, key=lambda each: each[0]) - 1
        start, section = self._sections[max(number, 0)]
        document = _parse(section)
        field = _field_at(document, at - start)
        built = next(manifests(document), None)
        if not built or not (candidates := self._candidates(built)):
            return Place(Source.read(shown(self._top)), 0)  # A generator or a URL gave it.

        def rank(each: _Written) -> tuple[bool, int, bool]:
            """Of the files that have the field, the one with its final value has set it."""
            found = _follow(each.manifest.root, field.path)
            is_final = (found.path, found.value.text) == (field.path, field.value.text)
            return is_final, len(found.path), not each.is_patch

        best = max(candidates, key=rank)
        found = _follow(best.manifest.root, field.path)
        is_value = found.path == field.path and at - start >= field.value.at
        whole = Place(best.source, best.manifest.root.at)
        return place_of(found.value if is_value else found.key, whole)

    @cached_property
    def _sections(self) -> list[tuple[int, str]]:
        return list(sections(self._text))

    @cached_property
    def _written(self) -> dict[tuple[str, str], list[_Written]]:
        found: dict[tuple[str, str], list[_Written]] = {}
        for path, overlay in self._files:
            source = Source.read(shown(path))
            for document in readable_documents(source):
                for each in map(overlay.apply, manifests(document)):
                    written = _Written(source, each, overlay.is_patch)
                    found.setdefault((each.kind, each.name), []).append(written)
        return found

    def _candidates(self, built: Manifest) -> list[_Written]:
        """Those with the longest name that prefixes and suffixes could have made this one of."""
        names = (name for name in _parts(built.name[:253]) if (built.kind, name) in self._written)
        named = self._written.get((built.kind, next(names, "")), [])
        if not named:  # A patch or a replacement has given it a new name.
            of_kind = [each for (kind, _), each in self._written.items() if kind == built.kind]
            return of_kind[0] if len(of_kind) == 1 else []
        return [each for each in named if each.manifest.namespace in ("", built.namespace)] or named


@lru_cache(4)
def _parse(section: str) -> Node:
    """Findings in one object come together, and it may be large."""
    return next(readable_documents(Source("", section)), ABSENT)


def _parts(name: str) -> Iterator[str]:
    for length in range(len(name), 0, -1):
        for start in range(len(name) - length + 1):
            yield name[start : start + length]


class _Field(NamedTuple):
    path: tuple[str | int, ...]
    key: Node
    """An item of a list is its own key."""
    value: Node

    def children(self) -> Iterator["_Field"]:
        for number, item in enumerate(self.value.items):
            yield _Field((*self.path, number), item, item)
        for key, value in self.value.pairs():
            yield _Field((*self.path, key.text), key, value)


def _field_at(root: Node, at: int) -> _Field:
    """The innermost field that starts at `at`, or before it."""
    field = _Field((), root, root)
    while at > root.at and (before := [each for each in field.children() if each.key.at <= at]):
        field = before[-1]
    return field


def _follow(root: Node, path: tuple[str | int, ...]) -> _Field:
    """The field at `path`, or the last on the way to it that exists."""
    field = _Field((), root, root)
    for step in path:
        child = next((each for each in field.children() if each.path[-1] == step), None)
        if not child:
            break
        field = child
    return field

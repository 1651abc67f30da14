"""The way back from what Kustomize prints to the resource, patch or kustomization that made it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from slicekit.labels.lint.inputs.overlays import Overlay
from slicekit.labels.lint.reading.fields import field_at, follow
from slicekit.labels.lint.reading.manifests import Manifest, objects_in
from slicekit.labels.lint.reading.sources import Place, Source, place_of, shown


class _Written(NamedTuple):
    source: Source
    manifest: Manifest
    is_patch: bool


class ResourceMap:
    """Reads the files of the build again, but only if there is a finding to place."""

    def __init__(self, top: Path, files: Sequence[tuple[Path, Overlay]]) -> None:
        self._top = top
        self._files = files

    def __call__(self, place: Place) -> Place:
        built, path, value, is_in_value = field_at(place)
        if not (candidates := self._candidates(built)):  # A generator or a URL gave it.
            return Place(Source.read(shown(self._top)), is_exact=False)

        def rank(each: _Written) -> tuple[bool, int, bool]:
            """Of the files that have the field, the one with its final value has set it."""
            steps = follow(each.manifest.root, path)
            is_final = len(steps) > len(path) and steps[-1][1].text == value.text
            return is_final, len(steps), not each.is_patch

        source, best, _ = max(candidates, key=rank)
        steps = follow(best.root, path)
        is_exact = len(steps) > len(path)
        written = place_of(steps[-1][is_exact and is_in_value], Place(source, best.root.at, True))
        return written._replace(is_exact=is_exact)

    @cached_property
    def _written(self) -> dict[str, dict[str, list[_Written]]]:
        """By kind, then by the name as it is written and as it is deployed."""
        found: dict[str, dict[str, list[_Written]]] = {}
        for path, overlay in self._files:
            source = Source.read(shown(path))
            for each in map(overlay.apply, objects_in(source)):
                name = each.name if overlay.is_patch else overlay.name_of(each)
                written = _Written(source, each, overlay.is_patch)
                found.setdefault(each.kind, {}).setdefault(name, []).append(written)
        return found

    def _candidates(self, built: Manifest) -> list[_Written]:
        of_kind = self._written.get(built.kind, {})
        # Of an only object, a patch or a replacement may have changed the name.
        only = list(of_kind.values()) if len(of_kind) == 1 else [[]]
        named = of_kind.get(built.name) or only[0]
        named = [e for e in named if e.manifest.namespace in ("", built.namespace)] or named
        namesakes = of_kind.get(named[0].manifest.name, []) if named else []
        return named + [each for each in namesakes if each.is_patch]

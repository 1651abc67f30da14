"""Kustomizations, and which files each build is made of."""

import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import attrs

from slicekit.labels.lint.inputs.overlays import Build, Overlay, Pairs, Patch
from slicekit.labels.lint.reading.manifests import KUSTOMIZATION_FILES, readable_documents
from slicekit.labels.lint.reading.nodes import ABSENT, Node
from slicekit.labels.lint.reading.sources import Borrowed, Source, is_file, real, shown

_MAX_USES = 200
"""How often one build follows one folder. Without a limit, a few files could make millions."""
_MAX_NESTING = 50
_CHECKED_FIELD = re.compile(
    r"(?:^|[./])(?:labels|matchLabels|(?:s|podS|labelS|namespaceS)elector|ports|\$patch)(?:$|[./\[])"
    r"|(?:metadata[./]name(?:space)?|serviceName)$"
)
_PLAIN_NAME = re.compile(r"[-A-Za-z0-9]*")


class Kustomization(NamedTuple):
    folder: Path
    file: Path
    resources: list[Path]
    """Files and folders, components included."""
    effect: Overlay
    is_component: bool
    is_whole: bool


class Kustomizations:
    """Reads each kustomization once. All paths are real ones."""

    def __init__(self) -> None:
        self.at = cache(_read)

    def tops(self, folders: Iterable[Path]) -> list[Kustomization]:
        """The kustomizations in `folders` that none of the others includes."""
        found = [each for each in map(self.at, dict.fromkeys(folders)) if each]
        included: set[Path] = set()
        pending = [path for each in found for path in each.resources]
        while pending:
            if (path := pending.pop()) not in included:
                included.add(path)
                pending += inner.resources if (inner := self.at(path)) else ()
        return [each for each in found if each.folder not in included]

    def files(self, top: Kustomization) -> Iterator[tuple[Path, Overlay]]:
        """Each resource, patch and kustomization of a build, with what is done to it."""
        build = Build(shown(top.folder), top.folder, defined_in=(top.file,))
        # A component is only a part, which some other build completes.
        patches = frozenset([Patch()] if top.is_component else [])
        return self._walk(top, Overlay(build, patches=patches), (), Counter())

    def _walk(
        self, each: Kustomization, outer: Overlay, chain: tuple[Path, ...], uses: Counter[Path]
    ) -> Generator[tuple[Path, Overlay], None, Overlay]:
        """Returns the overlay with the effects of `each` and of its components."""
        uses[each.folder] += 1
        if each.folder in chain or uses[each.folder] > _MAX_USES or len(chain) > _MAX_NESTING:
            outer.build.is_whole = False
            return outer
        outer.build.is_whole &= each.is_whole
        overlay = _within(outer, each.effect)
        yield real(each.file), overlay
        for path in sorted(each.effect.files - {real(each.file)}):
            yield path, attrs.evolve(overlay, is_patch=True)
        # A component acts on all that was listed before it.
        for path in reversed(each.resources):
            if inner := self.at(path):
                after = yield from self._walk(inner, overlay, (*chain, each.folder), uses)
                overlay = after if inner.is_component else overlay
            elif is_file(path):
                yield path, overlay
            else:
                outer.build.is_whole = False
        return overlay


def _within(outer: Overlay, inner: Overlay) -> Overlay:
    return Overlay(
        outer.build,
        files=outer.files | inner.files,
        namespace=outer.namespace or inner.namespace,
        labels=inner.labels + outer.labels,
        template_labels=inner.template_labels + outer.template_labels,
        selector_labels=inner.selector_labels + outer.selector_labels,
        patches=outer.patches | inner.patches,
        prefix=outer.prefix + inner.prefix,
        suffix=inner.suffix + outer.suffix,
        has_variables=outer.has_variables or inner.has_variables,
        has_own_fields=outer.has_own_fields or inner.has_own_fields,
    )


def file_in(folder: Path) -> Path | None:
    return next(filter(is_file, (folder / name for name in KUSTOMIZATION_FILES)), None)


def _read(folder: Path) -> Kustomization | None:
    if not (file := file_in(folder)):
        return None
    source = Source.read(shown(file))
    root = next(readable_documents(source), ABSENT)

    def paths(entries: Iterable[Node]) -> list[Path]:
        return [real(folder / e.text) for e in entries if e.string and e.text.isprintable()]

    def documents_of(entry: Node) -> Iterator[Node]:
        """An entry names a file, or is the text itself."""
        named = [Source.read(path) for path in paths([entry]) if is_file(path)]
        return readable_documents(named[0] if named else Source("", entry.text))

    entries = [*root.select("patches.* patchesJson6902.* patchesStrategicMerge.*")]
    bodies = [each["path"] or each["patch"] or each for each in entries]
    patches = [
        _target(entry["target"], document)
        for entry, body in zip(entries, bodies, strict=True)
        for document in documents_of(body)
        if _touches_checked_field(document)
    ]
    for entry in root["replacements"].items:
        for document in documents_of(entry["path"]) if entry["path"] else [entry]:
            targets = document.select("targets.* *.targets.*")
            patches += (_target(e["select"]) for e in targets if _touches_checked_field(e))
    if root["transformers"].items or any(root.select("labels.*.fields")):
        patches.append(Patch())

    def added(*flags: str) -> Pairs:
        """The labels of the entries that have one of the flags, or of all, then the common ones."""
        chosen = (e for e in root["labels"].items if not flags or any(e[f].is_true for f in flags))
        maps = [*(each["pairs"] for each in chosen), root["commonLabels"]]
        return tuple((Borrowed(k, source), Borrowed(v, source)) for e in maps for k, v in e.pairs())

    effect = Overlay(
        Build(),
        files=frozenset([real(file), *filter(is_file, paths(bodies))]),
        namespace=Borrowed(root["namespace"], source) if root["namespace"].string else None,
        labels=added(),
        template_labels=added("includeTemplates", "includeSelectors"),
        selector_labels=added("includeSelectors"),
        patches=frozenset(patches),
        prefix=root["namePrefix"].string,
        suffix=root["nameSuffix"].string,
        has_variables=bool(root["vars"]),
        has_own_fields=bool(root["configurations"] or root["crds"]),
    )
    return Kustomization(
        folder,
        file,
        resources=paths(root.select("resources.* bases.* components.*")),
        effect=effect,
        is_component=root["kind"].text == "Component",
        is_whole=not (root["helmCharts"] or root["generators"]),
    )


def _target(target: Node, document: Node = ABSENT) -> Patch:
    """A target's kind and name can be regular expressions, which are taken to match anything."""
    kind, name = (target or document)["kind"], (target or document["metadata"])["name"]
    return Patch(*(each.text if _PLAIN_NAME.fullmatch(each.text) else "" for each in (kind, name)))


def _touches_checked_field(patch: Node) -> bool:
    """A merge patch has the field as a key. JSON patches and replacements have it in a path."""
    return any(_CHECKED_FIELD.search(node.text) for node in patch.walk())

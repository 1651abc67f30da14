"""Kustomizations, and which files each build is made of."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import attrs

from slicekit.labels.lint.inputs.overlays import AddedLabels, Build, Overlay, Pairs, Patch
from slicekit.labels.lint.reading.manifests import KUSTOMIZATION_FILES, readable_documents
from slicekit.labels.lint.reading.nodes import ABSENT, Node
from slicekit.labels.lint.reading.sources import Borrowed, Source, is_file, real, shown

_MAX_USES = 200
"""How often one build follows one folder. Without a limit, a few files could make millions."""
_MAX_NESTING = 50
_CHECKED_FIELD = re.compile(
    r"(?:^|[./])(?:labels|matchLabels|(?:s|podS|labelS|namespaceS)elector|ports|\$patch)(?:$|[./\[])"
    r"|metadata[./]name(?:space)?$"
)
_PLAIN_NAME = re.compile(r"[-A-Za-z0-9]*")


@attrs.frozen(eq=False)
class Kustomization:
    file: Path
    resources: list[Path]
    """Files and folders, components included."""
    components: list[Path]
    patch_files: list[Path]
    effect: Overlay
    is_component: bool
    is_whole: bool

    @property
    def folder(self) -> Path:
        return self.file.parent


class Kustomizations:
    """Reads each kustomization once. All paths are real ones."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, Kustomization | None] = {}

    def at(self, folder: Path) -> Kustomization | None:
        if folder not in self._by_folder:
            file = next(filter(is_file, (folder / name for name in KUSTOMIZATION_FILES)), None)
            self._by_folder[folder] = _read(file) if file else None
        return self._by_folder[folder]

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
        build = Build(shown(top.folder), top.folder)
        # A component is only a part, which some other build completes.
        start = Overlay(build, patches=frozenset([Patch()] if top.is_component else []))
        return self._walk(top, start, (), Counter())

    def _walk(
        self, each: Kustomization, outer: Overlay, chain: tuple[Path, ...], uses: Counter[Path]
    ) -> Iterator[tuple[Path, Overlay]]:
        uses[each.folder] += 1
        if each.folder in chain or uses[each.folder] > _MAX_USES or len(chain) > _MAX_NESTING:
            outer.build.is_whole = False
            return
        outer.build.is_whole &= each.is_whole
        overlay = _within(outer, each.effect)
        yield real(each.file), overlay
        for path in each.patch_files:
            yield path, attrs.evolve(overlay, is_patch=True)
        # A component acts on all that was listed before it.
        for path in reversed(each.resources):
            if inner := self.at(path):
                yield from self._walk(inner, overlay, (*chain, each.folder), uses)
                if path in each.components:
                    overlay = self._with_component(overlay, inner, {each.folder})
            elif is_file(path):
                yield path, overlay
            else:
                outer.build.is_whole = False

    def _with_component(self, outer: Overlay, each: Kustomization, seen: set[Path]) -> Overlay:
        seen.add(each.folder)
        overlay = _within(outer, each.effect)
        for path in reversed(each.components):
            if path not in seen and (inner := self.at(path)):
                overlay = self._with_component(overlay, inner, seen)
        return overlay


def _within(outer: Overlay, inner: Overlay) -> Overlay:
    return Overlay(
        outer.build,
        files=outer.files | inner.files,
        namespace=outer.namespace or inner.namespace,
        labels=inner.labels + outer.labels,
        patches=outer.patches | inner.patches,
        renames=outer.renames or inner.renames,
        has_variables=outer.has_variables or inner.has_variables,
        has_own_fields=outer.has_own_fields or inner.has_own_fields,
    )


def _read(file: Path) -> Kustomization:
    source = Source.read(shown(file))
    root = next(readable_documents(source), ABSENT)

    def paths(entries: Iterable[Node]) -> list[Path]:
        return [real(file.parent / each.text) for each in entries if _is_path(each)]

    def documents_of(entry: Node) -> Iterator[Node]:
        """An entry names a file, or is the text itself."""
        named = [Source.read(path) for path in paths([entry]) if is_file(path)]
        return readable_documents(named[0] if named else Source("", entry.text))

    entries = [*root["patches"].items, *root["patchesJson6902"].items]
    entries += root["patchesStrategicMerge"].items
    bodies = [each["path"] or each["patch"] or each for each in entries]
    patches = [
        _target(entry["target"], document)
        for entry, body in zip(entries, bodies, strict=True)
        for document in documents_of(body)
        if _touches_checked_field(document)
    ]
    for entry in root["replacements"].items:
        for document in documents_of(entry["path"]) if entry["path"] else [entry]:
            patches += (
                _target(target["select"])
                for replacement in document.items or [document]
                for target in replacement["targets"].items
                if _touches_checked_field(target["fieldPaths"])
            )
    if root["transformers"].items:
        patches.append(Patch())

    labels = [
        AddedLabels(
            _borrow(each["pairs"], source),
            each["includeTemplates"].is_true,
            each["includeSelectors"].is_true,
        )
        for each in root["labels"].items
    ]
    labels.append(AddedLabels(_borrow(root["commonLabels"], source), True, True))
    if any(each["fields"] for each in root["labels"].items):
        patches.append(Patch())
    patch_files = list(filter(is_file, paths(bodies)))
    effect = Overlay(
        Build(),
        files=frozenset([real(file), *patch_files]),
        namespace=Borrowed(root["namespace"], source) if root["namespace"].string else None,
        labels=tuple(each for each in labels if each.pairs),
        patches=frozenset(patches),
        renames=bool(root["namePrefix"] or root["nameSuffix"]),
        has_variables=bool(root["vars"]),
        has_own_fields=bool(root["configurations"] or root["crds"]),
    )
    components = paths(root["components"].items)
    return Kustomization(
        file,
        resources=paths([*root["resources"].items, *root["bases"].items]) + components,
        components=components,
        patch_files=patch_files,
        effect=effect,
        is_component=root["kind"].text == "Component",
        is_whole=not (root["helmCharts"] or root["generators"]),
    )


def _is_path(entry: Node) -> bool:
    return bool(entry.string) and entry.text.isprintable()


def _borrow(labels: Node, source: Source) -> Pairs:
    return tuple((Borrowed(key, source), Borrowed(value, source)) for key, value in labels.pairs())


def _target(target: Node, document: Node = ABSENT) -> Patch:
    """A target's kind and name can be regular expressions, which are taken to match anything."""
    kind, name = (target or document)["kind"], (target or document["metadata"])["name"]
    return Patch(*(each.text if _PLAIN_NAME.fullmatch(each.text) else "" for each in (kind, name)))


def _touches_checked_field(patch: Node) -> bool:
    """A merge patch has the field as a key. JSON patches and replacements have it in a path."""
    return any(_CHECKED_FIELD.search(node.text) for node in patch.walk())

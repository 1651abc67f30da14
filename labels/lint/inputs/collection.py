"""From the paths that a user names to sources, each with the builds that it is part of."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import attrs

from slicekit.labels.lint.findings import some
from slicekit.labels.lint.inputs.charts import TemplateMap, chart_named, description
from slicekit.labels.lint.inputs.git import files_under
from slicekit.labels.lint.inputs.kustomize import Kustomization, Kustomizations
from slicekit.labels.lint.inputs.overlays import ASSERTION, PLAIN, Build, Overlay, Patch
from slicekit.labels.lint.inputs.programs import helm_template, kustomize_build
from slicekit.labels.lint.inputs.releases import MAY_DECLARE, Elsewhere, Release, declares, releases
from slicekit.labels.lint.inputs.resources import ResourceMap
from slicekit.labels.lint.policy import CHART_FILE, Policy, Rendering
from slicekit.labels.lint.reading.manifests import KUSTOMIZATION_FILES, Manifest, objects_in
from slicekit.labels.lint.reading.nodes import ABSENT, Node, Unreadable
from slicekit.labels.lint.reading.sources import STDIN, Source, StrPath, is_file, real, shown

_TEMPLATE = re.compile(r"[-_.](?:template|tmpl|tpl|j2)\.\w+$")
_PATCH = re.compile(r"(?<![A-Za-z])(?i:patch(es)?)(?![a-z])")
_ASSERT = re.compile(r"(?<![a-z])assert(s|ions)?(?![a-z])")
_AS_PATCH = attrs.evolve(PLAIN, is_patch=True)
_IN_TESTS = re.compile(r"^(?!/).*(?<![a-z])(tests?|testdata|e2e|fixtures)(?![a-z]).*/")
_BROKEN = re.compile(r"invalid(?!at)|malformed|broken|bad(?!g)")
_MAX_NESTING = 3
"""Of releases that declare releases, as a chart can declare itself."""


class Input(NamedTuple):
    source: Source
    overlays: Sequence[Overlay] = (PLAIN,)


class Inputs:
    """Reads one source at a time. Starts helm and Kustomize only if it is to `render`."""

    def __init__(
        self,
        paths: Iterable[StrPath],
        policy: Policy,
        version: str | None = None,
        *,
        render: bool = False,
        changed: frozenset[Path] | None = None,
    ) -> None:
        """With `changed`, a set of real paths, a chart that none of them affects is left out."""
        self.policy = policy
        self.render = render
        self.folders: list[Path] = []
        """The real paths of those that were named."""
        self.listed: dict[Path, Path] = {}
        """From the real path of each file, excluded or not, to its spelling."""
        self.unchecked: set[tuple[str, str]] = set()
        """The kind and name of each chart or release that was not rendered."""
        self.twins: list[Callable[[], Input]] = []
        """Each renders a second release of a chart that was rendered."""
        self.fixtures: list[str] = []
        """The files that a test keeps broken on purpose, which were not read."""
        self._version = version
        self._changed = changed
        self._kustomizations = Kustomizations()
        self._charts_above = cache(self._find_charts_above)
        self._releases: set[Release] = set()
        self._inputs: dict[Build, list[Input]] = {}
        self._declarations: deque[tuple[Source, Overlay, Manifest]] = deque()
        named, real_folder = list(paths), cache(real)
        self._reads_stdin = STDIN in named
        for path in (Path(each) for each in named if each != STDIN):
            is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir can raise)
            self.folders += [real(path)] * is_folder
            for file in files_under(path) if is_folder else [path]:
                is_link = os.path.islink(file)  # noqa: PTH114
                where = real(file) if is_link else real_folder(file.parent) / file.name
                self.listed.setdefault(where, file)
        self._files = {k: file for k, file in self.listed.items() if not policy.excludes(file)}
        self._tests = {each.parent for each in self.listed if each.name == "chainsaw-test.yaml"}
        self.charts = self._take_charts()

    @property
    def notes(self) -> Iterator[str]:
        why = "whose chart or values are not here" if self.render else "as --render is not given"
        for kind in sorted({kind for kind, _ in self.unchecked}) if self._changed is None else ():
            names = sorted(name for each, name in self.unchecked if each == kind)
            yield f"Did not render {some(names, kind)}, {why}."
        if self.fixtures and self._changed is None:
            yield f"Passed over {some(self.fixtures, 'invalid fixture')}. Name one to check it."

    @property
    def advice(self) -> str:
        """For when there was nothing to check."""
        if self.charts and not self.render:
            return "pass --render to check what the charts make"
        return "name YAML or JSON files, or folders of them, with an apiVersion and a kind"

    def covers(self, path: Path) -> bool:
        """Whether a file at this real path would be read."""
        is_named = path in self.listed or any(map(path.is_relative_to, self.folders))
        return is_named and not self.policy.excludes(path)

    def __iter__(self) -> Iterator[Input]:
        yield from map(self._scanned, self._written())
        yield from self._declared()
        # A chart that declares the releases of others comes before them.
        for chart in sorted(self.charts, key=lambda each: self.render and not _declares(each)):
            if description(chart)["type"].text == "library":
                continue
            if not self.render:
                self.unchecked.add(("Helm chart", shown(chart)))
                continue
            usual = [] if any(each.chart == chart for each in self._releases) else [Rendering()]
            for each in self.policy.renderings.get(chart, usual):
                if self._changed is None or self._causes(chart, each) & self._changed:
                    homes = (*each.values, chart / CHART_FILE)
                    build = Build(_name(chart, each), chart, each.values, homes)
                    yield self._released(Release(chart, each), Overlay(build))
            yield from self._declared()

    def may_be_template(self, source: Source, *, is_yaml: bool) -> bool:
        """By its name, by being in a chart, or by being no YAML and found only in a folder."""
        if not (path := source.real_path):
            return False
        is_found = not is_yaml and any(map(path.is_relative_to, self.folders))
        return bool(_TEMPLATE.search(path.name) or self._charts_above(path.parent) or is_found)

    def _written(self) -> Iterator[Input]:
        """Plain files and Kustomize folders."""
        if self._reads_stdin:
            source = Source.read(STDIN)
            yield Input(attrs.evolve(source, origins=TemplateMap(source.text, chart_named)))
        files = dict(self._files)
        built: set[Path] = set()
        failed: set[Path] = set()
        found = [each.parent for each in files if each.name in KUSTOMIZATION_FILES]
        for top in self._kustomizations.tops(found):
            parts = list(self._kustomizations.files(top))
            if self.render and not top.is_component:
                yield (result := _built(top, parts))
                outcome = failed if result.source.failure else built
                outcome.update(path for path, _ in parts if path.name not in KUSTOMIZATION_FILES)
            for path, _ in parts:
                if path not in files and not self.policy.excludes(path):
                    files[path] = Path(shown(path))
        overlays = self._overlays(files)
        for path, spelling in files.items():
            is_fixture = _BROKEN.search(path.name) and _IN_TESTS.search(shown(path))
            if is_fixture and path not in overlays and any(map(path.is_relative_to, self.folders)):
                self.fixtures.append(str(spelling))
            # The files of a build that fails are still checked, as without rendering.
            elif path not in built or path in failed:
                source = Source.read(spelling, path)
                yield Input(source, overlays.get(path) or [self._unlisted(source, path)])

    def _take_charts(self) -> list[Path]:
        """Takes templates out of the files, and returns the charts that are not part of another."""
        charts: dict[Path, None] = {}
        own = ("templates", "crds") if self.render else ("templates",)
        for path in list(self._files):
            above = self._charts_above(path.parent)
            if any(path.relative_to(chart).parts[0] in own for chart in above):
                del self._files[path]
            elif not above or not (self.render or path.name == CHART_FILE):
                continue
            # A chart under another's `charts` folder is a dependency, and is rendered with it.
            tops = (e for e in above if e.parent.name != "charts" or e.parent.parent not in above)
            charts[next(tops)] = None
        return list(charts)

    def _find_charts_above(self, folder: Path) -> tuple[Path, ...]:
        """The innermost comes first."""
        outer = self._charts_above(folder.parent) if folder.parent != folder else ()
        return (folder, *outer) if is_file(folder / CHART_FILE) else outer

    def _overlays(self, files: Iterable[Path]) -> dict[Path, list[Overlay]]:
        """A kustomization above a file counts, even if it was not named."""
        folders = dict.fromkeys(each.parent for each in files)
        above = (each for folder in folders for each in (folder, *folder.parents))
        found = filter(None, map(self._kustomizations.at, dict.fromkeys(above)))
        wanted = [each.folder for each in found if not self.policy.excludes(each.file)]
        overlays: dict[Path, list[Overlay]] = {}
        for top in self._kustomizations.tops(wanted):
            for path, overlay in self._kustomizations.files(top):
                overlays.setdefault(path, []).append(overlay)
        return overlays

    def _unlisted(self, source: Source, path: Path) -> Overlay:
        """Scaffolds keep patches that are commented out, and tests assert on parts of objects."""
        asserts, is_step = _ASSERT.search(path.name), self._tests and path.parent in self._tests
        if asserts and (is_step or _IN_TESTS.search(shown(path))):
            return ASSERTION
        above = path.parents if _PATCH.search(str(path)) else ()
        folder = next(filter(self._kustomizations.at, above), None)
        is_hinted = asserts or is_step or (folder and _PATCH.search(str(path.relative_to(folder))))
        return _AS_PATCH if is_hinted and not any(map(_is_whole, objects_in(source))) else PLAIN

    def _scanned(self, each: Input) -> Input:
        """Notes the releases that it declares, and that it may hold their values."""
        source, overlays = each
        found = [*filter(declares, objects_in(source))] if MAY_DECLARE.search(source.text) else []
        for overlay in (overlay for overlay in overlays if not overlay.is_patch):
            self._inputs.setdefault(overlay.build, []).append(each)
            self._declarations += ((source, overlay, overlay.apply(one)) for one in found)
        return each

    def _declared(self) -> Iterator[Input]:
        """Renders the releases that were noted. One that a chart declares again is left out."""
        while self._declarations:
            source, overlay, manifest = self._declarations.popleft()
            file, parent = source.real_path or real(source.name), overlay.build
            try:
                found = releases(manifest, file, partial(self._find, source, parent, manifest))
                if found and (
                    not self.render
                    or sum(isinstance(e, Build) for e in parent.within) > _MAX_NESTING
                ):
                    raise Elsewhere
            except (Elsewhere, Unreadable):
                self.unchecked.add((manifest.kind, str(manifest).partition(" ")[2]))
                continue
            found = [e for e in found if parent.namespace is None or e not in self._releases]
            for each in (e for e in found if not self.policy.excludes(e.chart / CHART_FILE)):
                self._releases.add(each)
                homes, values = parent.defined_in or (file,), each.rendering.values
                build = Build(str(manifest), each.chart, values, homes, parent.units(source))
                yield self._released(each, Overlay(build, overlay.files | {file}))

    def _find(self, source: Source, build: Build, user: Manifest, kind: str, name: str) -> Node:
        """An object in the build and namespace of `user`. One in its own source comes first."""
        holders = (each for each in self._inputs[build] if name in each.source.text)
        for holder, overlays in sorted(holders, key=lambda each: each.source is not source):
            for each in map(overlays[0].apply, objects_in(holder)):
                if (each.kind, each.name, each.namespace) == (kind, name, user.namespace):
                    return each.root
        return ABSENT

    def _released(self, release: Release, overlay: Overlay) -> Input:
        chart, rendering, build = release.chart, release.rendering, overlay.build
        build.namespace, build.destination = rendering.namespace, release.destination
        files = overlay.files | self._causes(chart, rendering)
        overlay = Overlay(build, files, patches=frozenset([Patch()] * release.is_patched))

        def render(rendering: Rendering, overlay: Overlay, *more: str) -> Input:
            try:
                options = [*release.options, *more]
                text = helm_template(chart, rendering, self._version, options, release.inline)
            except Unreadable as error:
                return _failed(chart / CHART_FILE, overlay, error)
            origins = TemplateMap(text, lambda _: chart)
            return Input(Source(shown(chart / CHART_FILE), text, origins=origins), [overlay])

        second = attrs.evolve(rendering, release=f"x{rendering.release[:51]}x")
        twin = attrs.evolve(overlay, build=attrs.evolve(build, twin_of=build))
        self.twins.append(partial(render, second, twin))
        return self._scanned(render(rendering, overlay, "--include-crds"))

    def _causes(self, chart: Path, rendering: Rendering) -> frozenset[Path]:
        changed = (each for each in self._changed or () if each.is_relative_to(chart))
        return frozenset([*changed, *rendering.values])


def _is_whole(manifest: Manifest) -> bool:
    """Whether it is a Service or workload with more than a patch would repeat."""
    spec = manifest.root["spec"]
    return bool(spec["selector"]) and any(spec.select("ports template.spec.containers.*.image"))


def _declares(chart: Path) -> bool:
    return any(MAY_DECLARE.search(Source.read(e).text) for e in chart.glob("templates/**/*.y*ml"))


def _name(chart: Path, rendering: Rendering) -> str:
    values = f" with {', '.join(map(shown, rendering.values))}" if rendering.values else ""
    release = "" if rendering.release == Rendering().release else f" as {rendering.release}"
    return shown(chart) + values + release + (rendering.namespace and f" in {rendering.namespace}")


def _built(top: Kustomization, parts: list[tuple[Path, Overlay]]) -> Input:
    build = attrs.evolve(parts[0][1].build, is_whole=True)
    overlay = Overlay(build, frozenset(path for path, _ in parts))
    try:
        text = kustomize_build(top.folder)
    except Unreadable as error:
        return _failed(top.file, overlay, error)
    return Input(Source(shown(top.file), text, origins=ResourceMap(top.file, parts)), [overlay])


def _failed(file: Path, overlay: Overlay, error: Unreadable) -> Input:
    return Input(attrs.evolve(Source.read(shown(file)), failure=error), [overlay])

"""From the paths that a user names to sources, each with the builds that it is part of."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import attrs

from slicekit.labels.lint.findings import counted, listed
from slicekit.labels.lint.inputs import programs
from slicekit.labels.lint.inputs.charts import CHART_FILE, TemplateMap, chart_named, description
from slicekit.labels.lint.inputs.kustomize import Kustomization, Kustomizations
from slicekit.labels.lint.inputs.overlays import Build, Overlay
from slicekit.labels.lint.inputs.resources import ResourceMap
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.manifests import KUSTOMIZATION_FILES
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import (
    STDIN,
    Place,
    Source,
    StrPath,
    is_file,
    real,
    real_files_under,
    shown,
)
from slicekit.labels.lint.versions import Version

PLAIN = Overlay(Build())
"""For a file that is deployed as it is written."""
_TEMPLATE = re.compile(r"[-_.](?:template|tmpl|tpl|j2)\.\w+$")
_PATCH = re.compile(r"(?<![a-z])patch", re.IGNORECASE)


class Input(NamedTuple):
    source: Source
    overlays: Sequence[Overlay] = (PLAIN,)


class Inputs:
    """Reads one source at a time. Starts programs only if it is to `render`."""

    def __init__(
        self,
        paths: Iterable[StrPath],
        policy: Policy,
        version: Version,
        *,
        render: bool = False,
        changed: frozenset[Path] | None = None,
    ) -> None:
        """With `changed`, a set of real paths, only what depends on one of them is rendered."""
        self.policy = policy
        self._version = version
        self.render = render
        self._changed = changed
        self._kustomizations = Kustomizations()
        self._charts_above = cache(self._find_charts_above)
        named = [each if each == STDIN else Path(each) for each in paths]
        self._reads_stdin = STDIN in named
        self._files: dict[Path, Path] = {}
        """From each real path to its spelling."""
        for path in (each for each in named if isinstance(each, Path)):
            is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir can raise)
            for real_path, file in real_files_under(path) if is_folder else [(real(path), path)]:
                if not policy.excludes(file):
                    self._files.setdefault(real_path, file)
        self.charts = self._take_charts()

    @property
    def notes(self) -> list[str]:
        charts = [shown(each) for each in self.charts if self._is_changed(each)]
        if self.render or not charts:
            return []
        passed = f"{counted(len(charts), 'Helm chart')} ({listed(charts, 3)})"
        return [f"Passed over the templates of {passed}, which only --render can check."]

    def __iter__(self) -> Iterator[Input]:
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
                result = self._built(top, parts)
                yield from filter(None, [result])
                outcome = failed if result and result.source.failure else built
                outcome.update(path for path, _ in parts if path.name not in KUSTOMIZATION_FILES)
            for path, _ in parts:
                if not self.policy.excludes(path):
                    files.setdefault(path, Path(shown(path)))
        overlays = self._overlays(files)
        for path, spelling in files.items():
            # The files of a build that fails are still checked, as without rendering.
            if path not in built or path in failed:
                yield Input(
                    Source.read(spelling, path), overlays.get(path) or [self._unlisted(path)]
                )
        for chart in self.charts if self.render else ():
            yield from self._templated(chart)

    def may_be_template(self, path: Path) -> bool:
        """Whether its name says so, or it is in a chart, whose templates can render any file."""
        return bool(
            _TEMPLATE.search(path.name) or (self.charts and self._charts_above(path.parent))
        )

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
            charts[next(each for each in above if not _is_dependency(each, above))] = None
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

    def _unlisted(self, path: Path) -> Overlay:
        """Scaffolds keep patches that are commented out until they are wanted."""
        for folder in path.parents if _PATCH.search(str(path)) else ():
            if self._kustomizations.at(folder):
                is_patch = _PATCH.search(str(path.relative_to(folder)))
                return attrs.evolve(PLAIN, is_patch=True) if is_patch else PLAIN
        return PLAIN

    def _built(self, top: Kustomization, parts: list[tuple[Path, Overlay]]) -> Input | None:
        files = frozenset(path for path, _ in parts)
        if not self._is_changed(*files):
            return None
        return _rendered(
            top.file,
            Overlay(Build(shown(top.folder), top.folder), files),
            partial(programs.kustomize_build, top.folder),
            partial(ResourceMap, top=top.file, files=parts),
        )

    def _templated(self, chart: Path) -> Iterator[Input]:
        if description(chart)["type"].text == "library":
            return
        for values in self.policy.helm_values.get(chart) or [()]:
            if not self._is_changed(chart, *values):
                continue
            name = " with ".join(filter(None, [shown(chart), ", ".join(map(shown, values))]))
            yield _rendered(
                chart / CHART_FILE,
                Overlay(Build(name, chart, values), self._changed or frozenset()),
                partial(programs.helm_template, chart, values, self._version),
                partial(TemplateMap, find_chart=lambda _: chart),
            )

    def _is_changed(self, *paths: Path) -> bool:
        return self._changed is None or any(
            each.is_relative_to(path) for each in self._changed for path in paths
        )


def _is_dependency(chart: Path, others: Sequence[Path]) -> bool:
    return chart.parent.name == "charts" and chart.parent.parent in others


def _rendered(
    file: Path,
    overlay: Overlay,
    render: Callable[[], str],
    origins: Callable[[str], Callable[[int], Place | None]],
) -> Input:
    """A failure is reported at `file`."""
    try:
        text = render()
    except Unreadable as error:
        return Input(attrs.evolve(Source.read(shown(file)), failure=error), [overlay])
    return Input(Source(shown(file), text, origins=origins(text)), [overlay])

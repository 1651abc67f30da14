"""Linting a repository: the named paths, what they relate to, and what they were before."""

from collections.abc import Callable, Sequence
from pathlib import Path

import attrs

from slicekit.labels.lint.findings import Report
from slicekit.labels.lint.inputs.collection import Inputs
from slicekit.labels.lint.inputs.history import Checkout, checked_out
from slicekit.labels.lint.linter import Linter, without_cycle_collection
from slicekit.labels.lint.patterns import Patterns
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.sources import Source, files_under, real, repository_of, shown
from slicekit.labels.lint.rules.immutable import Snapshot
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.versions import Version


@without_cycle_collection()
def lint_repository(
    paths: Sequence[str],
    policy: Policy,
    kubernetes_version: str | None,
    *,
    render: bool,
    related: bool,
    base: str | None,
    fix: bool,
    allow_empty: bool,
) -> Report:
    """The options are those of `slicekit lint`. Raises Unreadable if `base` cannot be read."""
    snapshot = Snapshot()
    observe = _recorder(snapshot, lambda path: path) if base else lambda _: None
    linter = Linter(policy, kubernetes_version, observe=observe)
    named = frozenset(real(file) for each in paths for file in _files(Path(each)))
    changed = named if related else None
    if related:
        paths = [*paths, *_tracked_files()]
    inputs = Inputs(paths, policy, linter.version, render=render, changed=changed)
    linter.add_inputs(inputs, fix=lambda path: fix and real(path) in named)
    if base:
        first = real(paths[0])
        with checked_out(
            base, first if first.is_dir() else first.parent, everything=render
        ) as copy:
            earlier, failures = _snapshot_of(copy, paths, policy, linter.version, render, changed)
        snapshot.check_against(earlier, base)
        for name in failures:
            linter.note(f"{name} does not render at {base}, so it was not compared.")
    return linter.finish(allow_empty=allow_empty, changed=changed)


def _files(path: Path) -> list[Path]:
    return list(files_under(path)) if path.is_dir() else [path]


def _tracked_files() -> list[str]:
    """The repository's manifests, without those that its top .gitignore names."""
    top = repository_of(Path.cwd())
    ignored = Patterns(Source.read(top / ".gitignore").text.splitlines(), top)
    return [shown(each) for each in files_under(top) if not ignored.match(each)]


def _recorder(snapshot: Snapshot, now: Callable[[Path], Path]) -> Callable[[Subject], None]:
    def record(subject: Subject) -> None:
        build, file = subject.origin.overlay.build, subject.origin.source.identity
        home = (build.folder, *build.values) if build.folder else (file,)
        snapshot.add(subject, tuple(now(each) for each in home if isinstance(each, Path)))

    return record


def _snapshot_of(
    copy: Checkout,
    paths: Sequence[str],
    policy: Policy,
    version: Version,
    render: bool,
    changed: frozenset[Path] | None,
) -> tuple[Snapshot, list[str]]:
    """Also returns the names of the builds that failed."""
    policy = attrs.evolve(
        policy,
        folder=copy.then(policy.folder),
        helm_values={
            copy.then(chart): [tuple(map(copy.then, files)) for files in renderings]
            for chart, renderings in policy.helm_values.items()
        },
    )
    # A file that is gone may have moved into the paths.
    then = [each for each in map(copy.then, map(Path, paths)) if each.exists()] + copy.removed
    changed = changed and frozenset([*map(copy.then, changed), *copy.removed])
    snapshot, failures = Snapshot(), []
    linter = Linter(policy, str(version), observe=_recorder(snapshot, copy.now))
    for source, overlays in Inputs(then, policy, version, render=render, changed=changed):
        linter.add(source, overlays)
        if render and source.failure and (folder := overlays[0].build.folder):
            failures.append(shown(copy.now(folder)))
    return snapshot, list(dict.fromkeys(failures))

"""Linting a repository: the named paths, what they relate to, and what they were before."""

from collections.abc import Sequence
from pathlib import Path

import attrs

from slicekit.labels.lint.findings import Report
from slicekit.labels.lint.inputs.collection import Inputs
from slicekit.labels.lint.inputs.git import checked_out
from slicekit.labels.lint.linter import Linter, without_cycle_collection
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.sources import real, repository_of, shown
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.immutable import Snapshot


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
    snapshot = Snapshot() if base else None
    linter = Linter(policy, kubernetes_version, snapshot=snapshot)
    named = frozenset(Inputs(paths, policy).listed if fix or related else ())
    changed = named if related else None
    if related:
        paths = [*paths, shown(repository_of(Path.cwd()))]
    inputs = Inputs(paths, policy, linter.version, render=render, changed=changed)
    linter.add_inputs(inputs, fix=lambda path: fix and real(path) in named)
    for render_twin in inputs.twins if policy.level(Rule.RELEASE_COLLISION, None) != "off" else ():
        linter.add_targets(*render_twin())
    if not (base and snapshot):
        return linter.finish(allow_empty=allow_empty, changed=changed)

    first = real(paths[0])
    with checked_out(base, first if first.is_dir() else first.parent, everything=render) as copy:
        # A file that is gone may have moved into the paths.
        then = [each for each in map(copy.then, map(Path, paths)) if each.exists()] + copy.removed
        old_policy = attrs.evolve(policy, moved=copy.then)
        touched = changed and frozenset([*map(copy.then, changed), *copy.removed])
        old_inputs = Inputs(then, old_policy, linter.version, render=render, changed=touched)
        earlier = Snapshot(copy.now)
        old_linter = Linter(old_policy, linter.version, snapshot=earlier)
        for source, overlays in old_inputs:
            old_linter.add(source, overlays)
            if render and source.failure and (folder := overlays[0].build.folder):
                name = shown(copy.now(folder))
                linter.notes.append(f"{name} does not render at {base}, so it was not compared.")
        snapshot.check_against(earlier, base)
        linter.unchecked_before = len(old_inputs.unchecked)
        linter.matching.compare_with(old_linter.matching, inputs.covers, copy.now)
        gone = frozenset(each for each in copy.removed if inputs.covers(copy.now(each)))
        return linter.finish(allow_empty=allow_empty, changed=changed and changed | gone)

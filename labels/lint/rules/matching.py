"""Selectors against their targets: those that match nothing, and ports that nothing has."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.breadth import Breadth
from slicekit.labels.lint.rules.catalog import SELECTED_KINDS, pod_templates
from slicekit.labels.lint.rules.clusters import Clusters
from slicekit.labels.lint.rules.near_misses import NearMisses
from slicekit.labels.lint.rules.registry import INJECTED_PORTS, NAMESPACE_NAME, is_added_later
from slicekit.labels.lint.rules.selections import Selection, Use, selections, selections_of_pods
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.rules.targets import MAX_MATCHES, Index, Target, pods_of, target_of
from slicekit.labels.lint.run import Files, Move, Origin
from slicekit.labels.syntax import key_problem, value_problem

_NAME_LIKE = re.compile(r"(.*kubernetes\.io/)?name(space)?|metadata\.name")
_SYSTEM_NAMESPACES = frozenset(["default", "kube-system", "kube-public", "kube-node-lease"])


class Coverage(NamedTuple):
    """How much of what exists the input holds."""

    kinds: frozenset[str]
    """Every object of these kinds is in the input."""
    namespaces: frozenset[str] | None = None
    """Where that is so. None means wherever the input has something."""
    is_certain: bool = False
    """No chart that went unrendered, and no operator, is likely to add to them."""


class Matching:
    def __init__(self, clusters: Clusters) -> None:
        self._clusters = clusters
        self._targets = targets = defaultdict[str, list[Target]](list)
        self._twins: list[Target] = []
        self._selections: list[Selection] = []
        self._namespaces: set[str] = set()
        # Kustomize reorders objects, which must not change the findings.
        self._all = every = cache(lambda kind: sorted(targets[kind], key=lambda e: e.origin.name))
        self._index = index = cache(lambda kind: Index((each, each.labels) for each in every(kind)))
        self._uncertain = cache(lambda k: Index((e, {}) for e in every(k) if not e.is_certain))
        self._near_misses = cache(lambda kind: NearMisses(every(kind), index(kind)))
        self._earlier: dict[tuple[Files, str], list[Target]] = {}
        """The Pods that each Service had at the base commit. One that has moved has no files."""

    def add(self, subject: Subject) -> None:
        manifest = subject.manifest
        templates = [(each, pods_of(subject, each)) for each in pod_templates(manifest)]
        if subject.origin.build.twin_of:
            self._twins += (pods for _, pods in templates)
            return
        self._namespaces.add(subject.origin.namespace)
        found = list(selections(subject))
        for template, pods in templates:
            self._targets["Pod"].append(pods)
            found += () if pods.is_copy else selections_of_pods(subject, template, pods)
        if (manifest.group, manifest.kind) in SELECTED_KINDS:
            self._targets[manifest.kind].append(target_of(subject))
        self._selections += () if subject.origin.is_patched else found

    def compare_with(self, base: "Matching", is_read: Callable[[Path], bool], now: Move) -> None:
        """`now` maps the paths of `base`. Of a file that is not read, nothing is known today."""
        for selection in (each for each in base._selections if each.use is Use.SERVICE):
            known = [e for e in base._matches(selection)[1] if is_read(e.origin.files(now)[0])]
            files = selection.origin.files(now)
            self._earlier[files if files[0].exists() else (), selection.origin.object] = known

    def finish(self, coverage: Coverage, more: Iterable[Selection]) -> None:
        matched: list[tuple[Selection, list[Target]]] = []
        unmatched: list[tuple[Selection, list[Target]]] = []
        served: dict[Use, set[Target]] = {use: set() for use in Use}
        every = [*self._selections, *more]
        for selection in sorted(every, key=lambda each: (each.own is not None, each.origin.name)):
            written = selection.conditions
            anywhere, matches = self._matches(selection)
            if not selection.conditions and selection.use is not Use.BUDGET:
                continue
            served[selection.use].update(anywhere)
            if selection.kind == "Namespace" and self._check_name_label(selection):
                continue
            if not matches:
                unmatched.append((selection, anywhere))
            elif selection.ports and not all(_is_far(selection.origin, e.origin) for e in matches):
                _check_ports(selection, matches)
            if matches and len(written) == len(selection.conditions):
                matched.append((selection, matches))
        Breadth(self._clusters, self._all("Pod"), self._twins).check(matched)
        for selection, elsewhere in unmatched:
            if selection.use.if_none and _is_legal(selection):
                self._report_unmatched(selection, elsewhere, served[selection.use], coverage)

    def _matches(self, selection: Selection) -> tuple[list[Target], list[Target]]:
        """Those of any cluster and those of its own. Drops the conditions that no file can meet."""
        origin, index = selection.origin, self._index(selection.kind)
        if not origin.run.is_live:
            selection.conditions = [e for e in selection.conditions if not is_added_later(e.key)]
        found = index.matching(origin.home, selection.scope, selection.conditions)
        return found, [each for each in found if self._clusters.share(origin, each.origin)]

    def _check_name_label(self, selection: Selection) -> bool:
        """Every cluster has some namespaces, with only the one label that holds their name."""
        origin, fix = selection.origin, f"use {NAMESPACE_NAME}"
        for each in (e for e in selection.conditions if _NAME_LIKE.fullmatch(e.key)):
            for name in sorted(each.values & _SYSTEM_NAMESPACES):
                if not any(e.labels.get(each.key) == name for e in self._all("Namespace")):
                    problem = f"Kubernetes gives the namespace {name} no label {quoted(each.key)}"
                    origin.report(each.node, Rule.SELECTS_NOTHING, problem, fix, mild=True)
                    return True
        return False

    def _report_unmatched(
        self, selection: Selection, elsewhere: list[Target], served: set[Target], coverage: Coverage
    ) -> None:
        """`elsewhere` are matches that seem to be for another cluster.

        They excuse the selector, unless the near miss is in its home or is a variant of one.
        """
        use, origin, rule = selection.use, selection.origin, Rule.SELECTS_NOTHING
        problem = f"the selector matches no {selection.kind}, so {use.if_none}"
        variants = {each.origin.object for each in elsewhere}
        moved = self._earlier.get(((), origin.object), [])
        earlier = self._earlier.get((origin.files(), origin.object), moved)
        misses = self._near_misses(selection.kind).of(selection, served)
        for target, condition, difference, fix, is_sure in misses:
            other = target.origin
            is_excused = variants and other.object not in variants and other.home != origin.home
            if is_excused or _is_far(origin, other) or not self._clusters.share(origin, other):
                continue
            if target.is_certain:
                is_sure = target.origin.object in (e.origin.object for e in earlier) or is_sure
                mild = not (use is Use.SERVICE and is_sure and other.build is origin.build)
                problem += f": {target.describe()} {difference}"
                origin.report(condition.node, rule, problem, fix, mild=mild, about=other)
            return
        unknown = self._uncertain(selection.kind).matching(origin.home, selection.scope, ())
        if any(self._clusters.share(origin, each.origin) for each in unknown):
            return
        fix = "correct the selector, or remove what is no longer used"
        if gone := [e for e in earlier if all(c.holds(e.labels) for c in selection.conditions)]:
            problem += f": it had those of {gone[0].origin.object} at the base commit"
            mild = not (coverage.is_certain and origin.build.is_whole)
            origin.report(selection.node, rule, problem, fix, mild=mild, about=gone[0].origin)
        elif self._sees_all(selection, coverage) and not elsewhere:
            mild = not (use is Use.SERVICE and coverage.is_certain)
            origin.report(selection.node, rule, problem, fix, mild=mild)

    def _sees_all(self, selection: Selection, coverage: Coverage) -> bool:
        is_live, scope = selection.origin.run.is_live, selection.scope
        if selection.kind not in coverage.kinds or not selection.origin.build.is_whole:
            return False
        if is_live:
            return not coverage.namespaces or bool(scope and coverage.namespaces.issuperset(scope))
        # Pods in any namespace are usually somebody else's, such as the cluster's DNS.
        return self._namespaces.issuperset(scope) if scope else selection.use is Use.MONITOR


def _is_far(one: Origin, other: Origin) -> bool:
    """Whether nothing says that two builds meet, so that one is no evidence against the other."""
    return one.build is not other.build and "" in (one.namespace, other.namespace)


def _is_legal(selection: Selection) -> bool:
    """Text that is illegal, or stands for other text, has a finding of its own."""
    return bool(selection.conditions) and not any(
        key_problem(each.key) or any(map(value_problem, each.values))
        for each in selection.conditions
    )


def _check_ports(selection: Selection, matches: list[Target]) -> None:
    if len(matches) >= MAX_MATCHES or any(each.origin.is_patched for each in matches):
        return
    is_placed = any(e.origin.namespace or e.origin.home == selection.origin.home for e in matches)
    if selection.use is Use.MONITOR and selection.scope and all(selection.scope) and not is_placed:
        return  # It names a namespace, so it need not mean what is kept elsewhere without one.
    offered = frozenset().union(*(each.ports for each in matches))
    # A container need not declare a port to listen on it, so only names can be checked.
    missing = [
        (name, protocol)
        for name, protocol in selection.ports
        if (name, protocol) not in offered and name not in INJECTED_PORTS
        if not (has_placeholder(name) or (name.isdigit() and selection.use is not Use.MONITOR))
    ]
    # Charts list optional ports on a headless Service, where a spare one does no harm.
    if not missing or (selection.is_headless and not offered.isdisjoint(selection.ports)):
        return
    first = matches[0]
    names = sorted(text for text, _ in first.ports if text and not text.isdigit())
    is_service = selection.use is Use.SERVICE and not selection.is_headless
    is_own = first.origin.build is selection.origin.build
    mild = not (is_service and is_own and len(missing) == len(selection.ports))
    for name, protocol in missing if not any(map(has_placeholder, names)) else ():
        problem = (
            f"no selected {selection.kind} has a {f'{protocol} ' * (name in names)}port "
            f"named {quoted(name)}: {first.describe()} has {listed(names) or 'no named port'}"
        )
        node, fix = selection.ports[name, protocol], "use one name for the port in both places"
        selection.origin.report(node, Rule.TARGET_PORT, problem, fix, mild=mild, about=first.origin)

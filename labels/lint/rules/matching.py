"""Selectors against their targets: those that match nothing, too much, or no such port."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import attrs

from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.alternatives import Definitions
from slicekit.labels.lint.rules.near_misses import NearMisses
from slicekit.labels.lint.rules.pods import pod_templates
from slicekit.labels.lint.rules.registry import INJECTED_PORTS, is_added_later
from slicekit.labels.lint.rules.selections import Selection, Use, selections, selections_of_pods
from slicekit.labels.lint.rules.subject import Origin, Subject
from slicekit.labels.lint.rules.targets import (
    MAX_MATCHES,
    Index,
    Target,
    namespace_of,
    pods_of,
    service_of,
)
from slicekit.labels.syntax import key_problem, value_problem


@attrs.frozen
class Coverage:
    """How much of what exists the input holds."""

    kinds: frozenset[str] = frozenset()
    """Every object of these kinds is in the input."""
    namespaces: frozenset[str] | None = None
    """Where that is so. None means wherever the input has something."""
    is_live: bool = False
    """The objects are a cluster's, with the labels that Kubernetes adds."""


class _Targets:
    """Those of one kind."""

    def __init__(self) -> None:
        self.all: list[Target] = []

    @cached_property
    def index(self) -> Index:
        return Index((each, each.labels) for each in self.all)

    @cached_property
    def passing(self) -> Index:
        return Index((each, each.labels) for each in self.all if each.passing and not each.is_copy)

    @cached_property
    def uncertain(self) -> Index:
        return Index((each, {}) for each in self.all if not each.is_certain)

    @cached_property
    def near_misses(self) -> NearMisses:
        return NearMisses(self.all, self.index)


class Matching:
    def __init__(self, definitions: Definitions) -> None:
        self._definitions = definitions
        self._targets = {kind: _Targets() for kind in ("Pod", "Service", "Namespace")}
        self._selections: list[Selection] = []
        self._namespaces: set[str] = set()
        self._budgets: dict[Target, list[Selection]] = {}
        self._reported: set[Target] = set()
        self._rivals: set[frozenset[Target]] = set()

    def add(self, subject: Subject) -> None:
        manifest = subject.manifest
        if subject.origin.overlay.is_patch:
            return
        self._namespaces.add(manifest.namespace)
        found = list(selections(subject))
        for template in pod_templates(manifest):
            pods = pods_of(subject, template)
            self._targets["Pod"].all.append(pods)
            found += () if pods.is_copy else selections_of_pods(subject, template, pods)
        if (manifest.group, manifest.kind) == ("", "Service"):
            self._targets["Service"].all.append(service_of(subject))
        elif (manifest.group, manifest.kind) == ("", "Namespace"):
            self._targets["Namespace"].all.append(namespace_of(subject))
        self._selections += () if subject.is_patched else found

    def finish(self, coverage: Coverage, more: Sequence[Selection]) -> None:
        unmatched: list[Selection] = []
        served: dict[Use, set[Target]] = {use: set() for use in Use}
        # Workloads come last, so that a Job's Pods are reported where they do most harm.
        for selection in sorted((*self._selections, *more), key=lambda e: e.own is not None):
            is_narrower = not coverage.is_live and _drop_added_labels(selection)
            index = self._targets[selection.use.selects].index
            if not (matches := index.matching(selection.scope, selection.conditions)):
                unmatched.append(selection)
            elif selection.conditions or selection.use is Use.BUDGET:
                served[selection.use].update(matches)
                _check_ports(selection, matches)
                if not is_narrower:
                    self._check_breadth(selection, matches)
        for selection in unmatched:
            if selection.use.if_none:
                self._report_unmatched(selection, served[selection.use], coverage)

    def _report_unmatched(
        self, selection: Selection, served: set[Target], coverage: Coverage
    ) -> None:
        use, origin, conditions = selection.use, selection.origin, selection.conditions
        # Text that is illegal, or stands for other text, has a finding of its own.
        if any(key_problem(e.key) or any(map(value_problem, e.values)) for e in conditions):
            return
        if not conditions:
            return
        targets = self._targets[use.selects]
        problem = f"the selector matches no {use.selects}, so {use.if_none}"
        for target, condition, difference, fix in targets.near_misses.of(selection, served):
            if not target.is_certain:
                return
            if self._definitions.are_together(origin, target.origin):
                problem += f": {target.describe()} {difference}"
                origin.report(
                    condition.node, Rule.SELECTS_NOTHING, problem, fix, other=target.origin
                )
                return
        if self._sees_all(selection, coverage) and not targets.uncertain.matching(
            selection.scope, ()
        ):
            fix = "correct the selector, or remove what is no longer used"
            origin.report(selection.node, Rule.SELECTS_NOTHING, problem, fix)

    def _sees_all(self, selection: Selection, coverage: Coverage) -> bool:
        if selection.use.selects not in coverage.kinds:
            return False
        if coverage.is_live and coverage.namespaces is None:
            return True
        if selection.scope is None:
            # A peer in any namespace is usually somebody else's, such as the cluster's DNS.
            return not coverage.is_live and selection.use not in (Use.PEER, Use.PEER_NAMESPACE)
        return (coverage.namespaces or self._namespaces).issuperset(selection.scope)

    def _check_breadth(self, selection: Selection, matches: list[Target]) -> None:
        use = selection.use
        if use is Use.SERVICE_MONITOR:
            _check_twins(selection, [each for each in matches if self._meets(selection, each)])
        if not use.if_passing or selection.is_hook:
            return
        lasting = [each for each in matches if not each.passing and self._meets(selection, each)]
        self._check_passing(selection, lasting)
        if use is Use.BUDGET:
            self._check_budgets(selection, lasting)
        elif selection.own and use is Use.WORKLOAD:
            self._check_rivals(selection, selection.own, lasting)
        elif use in (Use.SERVICE, Use.BACKEND) and not selection.is_headless:
            _check_strangers(selection, lasting)

    def _check_passing(self, selection: Selection, lasting: list[Target]) -> None:
        own = selection.own
        if own and own.passing:
            return
        passing = self._targets["Pod"].passing.matching(selection.scope, selection.conditions)
        for each in passing:
            # A Service or budget may be meant for a Job, but not for a hook.
            is_unmeant = bool(lasting) or each.passing != "Job"
            if selection.use is Use.POD_MONITOR and each.ports.isdisjoint(selection.ports):
                continue
            if is_unmeant and not (own and each in self._reported) and self._meets(selection, each):
                self._reported.update(passing)
                what = "" if each.passing == "Job" else f"the {each.passing} "
                what = f"{'' if each.kind == 'Pod' else 'the Pods of '}{what}{each.describe()}"
                _too_much(selection, each, f"{what}, {selection.use.if_passing}")
                return

    def _meets(self, selection: Selection, target: Target) -> bool:
        """Whether the two will surely be in one cluster, and the target in the selector's scope."""
        one, other = selection.origin, target.origin
        if target.is_patched or not self._definitions.are_together(one, other):
            return False
        if one.source is other.source or one.overlay.build.folder:
            return True
        if selection.scope != (target.namespace,):
            return False
        # Without a namespace, only the place of the files says that they belong together.
        return bool(target.namespace) or _steps(one, other) <= 2 * (
            selection.use is not Use.WORKLOAD
        )

    def _check_budgets(self, selection: Selection, lasting: list[Target]) -> None:
        origin = selection.origin
        for pods in lasting:
            earlier = self._budgets.setdefault(pods, [])
            for other in earlier[:MAX_MATCHES]:
                is_another = other.name != selection.name
                if is_another and self._definitions.are_together(origin, other.origin):
                    problem = (
                        f"{other.origin.describe(other.node)} also selects the Pods of "
                        f"{pods.origin.object}, and a Pod with two budgets cannot be evicted"
                    )
                    fix = "give each Pod one budget"
                    origin.report(
                        selection.node, Rule.SELECTS_TOO_MUCH, problem, fix, other=other.origin
                    )
                    return
            earlier.append(selection)

    def _check_rivals(self, selection: Selection, own: Target, lasting: list[Target]) -> None:
        # One name twice is one workload, defined again or on its way to another kind.
        others = (each for each in lasting if each.name != own.name and not each.is_copy)
        rival = next((each for each in others if each.kind != "Pod"), None)
        if rival and (pair := frozenset([own, rival])) not in self._rivals:
            self._rivals.add(pair)
            _too_much(
                selection, rival, f"the Pods of {rival.describe()}, {selection.use.if_passing}"
            )


def _steps(one: Origin, other: Origin) -> int:
    """How many folders up and down it is from the file of one to that of the other."""
    if not one.source.path or not other.source.path:
        return 0
    return len(Path(os.path.relpath(one.source.path.parent, other.source.path.parent)).parts)


def _drop_added_labels(selection: Selection) -> bool:
    """Leaves out the conditions that no file can meet. Says whether there were any."""
    written = [each for each in selection.conditions if not is_added_later(each.key)]
    is_narrower = len(written) < len(selection.conditions)
    selection.conditions = written
    return is_narrower


def _too_much(selection: Selection, target: Target, what: str) -> None:
    problem = f"the selector also matches {what}"
    fix = "tell the two apart by a label, such as app.kubernetes.io/component"
    selection.origin.report(
        selection.node, Rule.SELECTS_TOO_MUCH, problem, fix, other=target.origin
    )


def _check_strangers(selection: Selection, lasting: list[Target]) -> None:
    """Two workloads behind one Service are usual, as for a canary, if both serve its ports."""
    served = (port for port in selection.ports if any(port in each.ports for each in lasting))
    strangers = (e for e in lasting if not e.is_copy and e.ports.isdisjoint(selection.ports))
    if (stranger := next(strangers, None)) and (port := next(served, None)):
        lacks = f"which unlike the rest have no port {quoted(port[0])}"
        what = f"the Pods of {stranger.describe()}, {lacks}"
        _too_much(selection, stranger, what)


def _check_twins(selection: Selection, services: list[Target]) -> None:
    """A chart often gives a headless Service the labels and ports of the usual one."""
    firsts: dict[object, Target] = {}
    for each in services:
        for port in each.ports.intersection(selection.ports) if each.beside else ():
            first = firsts.setdefault((each.namespace, frozenset(each.beside.items()), port), each)
            if first.name != each.name:
                what = f"{each.describe()}, so the Pods of {first.origin.object} are scraped twice"
                _too_much(selection, each, what)
                return


def _check_ports(selection: Selection, matches: list[Target]) -> None:
    if len(matches) == MAX_MATCHES:
        return
    # Charts list optional ports on a headless Service, where a spare one does no harm.
    if selection.is_headless and any(not e.ports.isdisjoint(selection.ports) for e in matches):
        return
    for port, node in selection.ports.items():
        name, protocol = port
        # A container need not declare a port to listen on it, so only names can be checked.
        is_number = name.isdigit() and selection.use not in (Use.POD_MONITOR, Use.SERVICE_MONITOR)
        if is_number or name in INJECTED_PORTS or has_placeholder(name):
            continue
        if any(port in each.ports or each.is_patched for each in matches):
            continue
        first = matches[0]
        names = sorted(text for text, _ in first.ports if text and not text.isdigit())
        if not any(map(has_placeholder, names)):
            problem = (
                f"no selected {selection.use.selects} has a {f'{protocol} ' * (name in names)}port "
                f"named {quoted(name)}: {first.describe()} has {listed(names) or 'no named port'}"
            )
            fix = "use one name for the port in both places"
            selection.origin.report(node, Rule.TARGET_PORT, problem, fix, other=first.origin)

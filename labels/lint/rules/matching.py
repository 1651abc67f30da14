"""Selectors against their targets: those that match nothing, and ports that nothing has."""

from collections.abc import Sequence
from functools import cached_property

import attrs

from slicekit.labels.lint.findings import listed, quoted
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.alternatives import Alternatives
from slicekit.labels.lint.rules.breadth import Breadth
from slicekit.labels.lint.rules.near_misses import NearMisses
from slicekit.labels.lint.rules.pods import pod_templates
from slicekit.labels.lint.rules.registry import INJECTED_PORTS, is_added_later
from slicekit.labels.lint.rules.selections import Selection, Use, selections, selections_of_pods
from slicekit.labels.lint.rules.subject import Subject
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
    def uncertain(self) -> Index:
        return Index((each, {}) for each in self.all if not each.is_certain)

    @cached_property
    def near_misses(self) -> NearMisses:
        return NearMisses(self.all, self.index)


class Matching:
    def __init__(self, alternatives: Alternatives) -> None:
        self._alternatives = alternatives
        self._targets = {kind: _Targets() for kind in ("Pod", "Service", "Namespace")}
        self._selections: list[Selection] = []
        self._namespaces: set[str] = set()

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
        breadth = Breadth(self._alternatives, self._targets["Pod"].all)
        unmatched: list[tuple[Selection, list[Target]]] = []
        served: dict[Use, set[Target]] = {use: set() for use in Use}
        for selection in sorted((*self._selections, *more), key=lambda each: each.own is not None):
            is_narrower = not coverage.is_live and _drop_added_labels(selection)
            if not selection.conditions and selection.use is not Use.BUDGET:
                continue
            index = self._targets[selection.use.selects].index
            matches = index.matching(selection.scope, selection.conditions)
            together = [each for each in matches if self._are_together(selection, each)]
            if not together and len(matches) < MAX_MATCHES:
                unmatched.append((selection, matches))
            if matches:
                served[selection.use].update(matches)
                if len(matches) < MAX_MATCHES:
                    _check_ports(selection, together or matches)
                if not is_narrower:
                    breadth.check(selection, matches)
        for selection, elsewhere in unmatched:
            if selection.use.if_none and _is_legal(selection):
                self._report_unmatched(selection, elsewhere, served[selection.use], coverage)

    def _are_together(self, selection: Selection, target: Target) -> bool:
        return self._alternatives.are_together(selection.origin, target.origin)

    def _report_unmatched(
        self, selection: Selection, elsewhere: list[Target], served: set[Target], coverage: Coverage
    ) -> None:
        """`elsewhere` are matches in files that may be for another cluster.

        They excuse the selector, unless the near miss is another definition of one of them.
        """
        use, origin, targets = selection.use, selection.origin, self._targets[selection.use.selects]
        problem = f"the selector matches no {use.selects}, so {use.if_none}"
        variants = {each.origin.object for each in elsewhere}
        for target, condition, difference, fix in targets.near_misses.of(selection, served):
            if not target.is_certain:
                return
            is_excused = bool(variants) and target.origin.object not in variants
            if not is_excused and self._are_together(selection, target):
                problem += f": {target.describe()} {difference}"
                origin.report(
                    condition.node, Rule.SELECTS_NOTHING, problem, fix, other=target.origin
                )
                return
        may_match = elsewhere or targets.uncertain.matching(selection.scope, ())
        if self._sees_all(selection, coverage) and not may_match:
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


def _is_legal(selection: Selection) -> bool:
    """Text that is illegal, or stands for other text, has a finding of its own."""
    return bool(selection.conditions) and not any(
        key_problem(each.key) or any(map(value_problem, each.values))
        for each in selection.conditions
    )


def _drop_added_labels(selection: Selection) -> bool:
    """Leaves out the conditions that no file can meet. Says whether there were any."""
    written = [each for each in selection.conditions if not is_added_later(each.key)]
    is_narrower = len(written) < len(selection.conditions)
    selection.conditions = written
    return is_narrower


def _check_ports(selection: Selection, matches: list[Target]) -> None:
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

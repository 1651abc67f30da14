"""Selectors that match more than they are meant to, or will once more is deployed beside them."""

import re
from os.path import commonprefix

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.inputs.overlays import Build
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.catalog import CSV
from slicekit.labels.lint.rules.clusters import Clusters
from slicekit.labels.lint.rules.expressions import Condition
from slicekit.labels.lint.rules.registry import NAME_KEYS
from slicekit.labels.lint.rules.selections import Selection, Use
from slicekit.labels.lint.rules.targets import MAX_MATCHES, Index, Target
from slicekit.labels.lint.run import Origin

_INSTANCE_KEYS = ("app.kubernetes.io/instance", "release")
_SCAFFOLD = "controller|manager|operator|webhook|server|service|metrics"
_ROLES = f"{_SCAFFOLD}|api|web|frontend|backend|worker|agent|db|database|cache|master|primary"
_ROLES += "|exporter|proxy|gateway|ui"
_COMMON = re.compile(
    rf"(app\.kubernetes\.io/)?((managed-by|version|env|environment|stage|track)=.*"
    rf"|((k8s-)?app|name|instance)=(?!metrics-server)(({_SCAFFOLD})-?)+"
    rf"|(control-plane|component|tier|role)=(({_ROLES})-?)+)"
)
"""The labels that any application may have."""


class Breadth:
    def __init__(self, clusters: Clusters, pods: list[Target], twins: list[Target]) -> None:
        """`twins` are the Pods of second releases."""
        self._clusters = clusters
        self._passing = Index((e, e.labels) for e in pods if e.passing and not e.is_copy)
        self._twins = Index((each, each.labels) for each in twins if not each.passing)
        self._twin_of = {each.origin.build.twin_of: each.origin.build for each in twins}
        self._budgets: dict[Target, list[Selection]] = {}
        self._reported: set[object] = set()
        """Selections, Pods and pairs of Pods that have a finding, and need no second one."""
        self._services: dict[Target, list[Selection]] = {}

    def check(self, matched: list[tuple[Selection, list[Target]]]) -> None:
        """Give it the workloads' selectors last, so that a mistake is reported at its Service."""
        for selection, matches in (each for each in matched if each[0].use is Use.SERVICE):
            for each in (e for e in matches if e.origin.home == selection.origin.home):
                self._services.setdefault(each, []).append(selection)
        for selection, matches in matched:
            use, own = selection.use, selection.own
            if not use.if_passing or selection.is_hook or (own and own.passing):
                continue
            lasting = [each for each in self._surely(selection, matches) if not each.passing]
            if selection.kind == "Service":
                self._check_scraped_twice(selection, lasting)
            else:
                self._check_passing(selection, lasting)
            lasting = [each for each in lasting if not each.is_copy or use is Use.BUDGET]
            if use is Use.BUDGET:
                self._check_budgets(selection, lasting)
            elif use is Use.WORKLOAD and own:
                self._check_rivals(selection, own, lasting)
            elif use in (Use.SERVICE, Use.BACKEND) and len(lasting) > 1:
                self._check_strangers(selection, lasting)
            if lasting and use is not Use.SPREAD and selection not in self._reported:
                self._check_future(selection, own or lasting[0], len(lasting))

    def _surely(self, selection: Selection, matches: list[Target]) -> list[Target]:
        """Those that will be in the selector's namespace, with these labels."""
        origin = selection.origin

        def is_sure(target: Target) -> bool:
            if origin.is_deployed_with(other := target.origin):
                return True
            if selection.scope is not None and other.namespace not in selection.scope:
                return False
            # Without namespaces, one application that is kept in two forms is two variants of it.
            is_placed = other.namespace or _form(other) == _form(origin)
            return bool(is_placed or target.passing or _is_generic(selection.conditions))

        return [each for each in matches if not each.origin.is_patched and is_sure(each)]

    def _report(self, selection: Selection, pods: Target, what: str, by: str = "component") -> None:
        self._reported.add(selection)
        origin, problem = selection.origin, f"the selector also matches {what}"
        fix = f"tell the two apart by a label, such as app.kubernetes.io/{by}"
        origin.report(selection.node, Rule.SELECTS_TOO_MUCH, problem, fix, about=pods.origin)

    def _check_scraped_twice(self, selection: Selection, services: list[Target]) -> None:
        """A chart often gives a headless Service the labels and ports of the usual one."""
        firsts: dict[object, Target] = {}
        for each in (each for each in services if each.beside):
            pods = (each.origin.home, each.origin.namespace, frozenset(each.beside.items()))
            for port in each.ports.intersection(selection.ports):
                if (first := firsts.setdefault((pods, port), each).origin).name != each.origin.name:
                    what = f"{each.describe()}, so the Pods of {first.object} are scraped twice"
                    self._report(selection, each, what)
                    return

    def _check_passing(self, selection: Selection, lasting: list[Target]) -> None:
        use, origin = selection.use, selection.origin
        matches = self._passing.matching(origin.home, selection.scope, selection.conditions)
        shared = [each for each in matches if self._clusters.share(origin, each.origin)]
        passing = self._surely(selection, shared)
        for each in passing:
            # A Service or budget may be meant for a Job, but not for a hook.
            is_meant = each.passing == "Job" and not lasting
            is_harmless = use is Use.MONITOR and each.ports.isdisjoint(selection.ports)
            if each.passing == "test" and not _reaches_port(selection, each):
                self._reported.add(each)
            elif not (is_meant or is_harmless or (selection.own and each in self._reported)):
                self._reported.update(passing)
                what = "" if each.passing == "Job" else f"the {each.passing} "
                what = f"{'' if each.kind == 'Pod' else 'the Pods of '}{what}{each.describe()}"
                self._report(selection, each, f"{what}, {_harm(selection, each)}")
                return

    def _check_budgets(self, selection: Selection, lasting: list[Target]) -> None:
        origin = selection.origin
        for pods in lasting:
            earlier = self._budgets.setdefault(pods, [])
            for other in (each.origin for each in earlier[:MAX_MATCHES]):
                if other.name != origin.name and self._clusters.share(origin, other):
                    problem = (
                        f"{other.describe()} also selects the Pods of {pods.origin.object}, and a "
                        "Pod with two budgets cannot be evicted"
                    )
                    fix = "give each Pod one budget"
                    origin.report(selection.node, Rule.SELECTS_TOO_MUCH, problem, fix, about=other)
                    return
            earlier.append(selection)

    def _check_rivals(self, selection: Selection, own: Target, lasting: list[Target]) -> None:
        # One name twice is one workload, defined again or on its way to another kind.
        others = (e for e in lasting if e.origin.name != own.origin.name and e.kind != "Pod")
        rival = next((e for e in others if CSV not in (e.kind, own.kind)), None)
        if rival and (pair := frozenset([own, rival])) not in self._reported:
            self._reported.add(pair)
            what = f"the Pods of {rival.describe()}, {selection.use.if_passing}"
            self._report(selection, rival, what)

    def _check_strangers(self, selection: Selection, lasting: list[Target]) -> None:
        """Two workloads behind one Service are usual, as for a canary, if both are meant."""
        origin, ports = selection.origin, selection.ports

        def claim(each: Target) -> tuple[bool, bool, int]:
            shared = len(commonprefix([each.origin.name, origin.name]))  # noqa: RUF071 (no paths)
            return each.origin.home == origin.home, not each.ports.isdisjoint(ports), shared

        meant = max(lasting, key=claim)
        served = [port for port in ports if port in meant.ports and not selection.is_headless]
        others = (each for each in lasting if each.origin.name != meant.origin.name)
        for each in (e for e in others if self._clusters.share(e.origin, meant.origin)):
            what = f"the Pods of {each.describe()}"
            if label := self._tells_apart(selection, meant, each):
                self._reported.add(frozenset([meant, each]))
                self._report(selection, each, f"{what}, {_harm(selection, each)}", label)
                return
            if served and each.ports.isdisjoint(ports):
                lacks = f"which unlike the rest have no port {quoted(served[0][0])}"
                self._report(selection, each, f"{what}, {lacks}")
                return

    def _tells_apart(self, selection: Selection, meant: Target, other: Target) -> str:
        """The label that the selector lacks, if `other` is another application or instance."""
        label = "instance" * (meant.origin.home != other.origin.home)
        for name, keys in (("instance", _INSTANCE_KEYS), ("name", NAME_KEYS)):
            ours, theirs = (next(filter(None, map(e.labels.get, keys)), "") for e in (meant, other))
            label = name if ours and theirs and ours != theirs else label
        if selection.is_headless and meant.origin.home == other.origin.home:
            label = ""  # Peers of several workloads find each other through it.
        services = self._services.get(other, [])[:MAX_MATCHES]
        has_own = any(each.origin.name != selection.origin.name for each in services)
        return label if has_own or (label == "name" and _is_generic(selection.conditions)) else ""

    def _check_future(self, selection: Selection, target: Target, count: int) -> None:
        """What matches rightly today, but not beside another application or release."""
        origin, twin = selection.origin, self._twin_of.get(selection.origin.build)
        if count == 1 and _is_generic(selection.conditions):
            rule, problem = Rule.GENERIC_SELECTOR, "the selector names no application"
            problem += ", so it would also match any other that has these labels"
            fix = "add app.kubernetes.io/name to it and to what it selects"
        elif twin and self._reaches(selection, twin):
            rule = Rule.RELEASE_COLLISION
            problem = "in one namespace, two releases of the chart would select each other's Pods"
            fix = "add app.kubernetes.io/instance: {{ .Release.Name }} here and to the Pods"
        else:
            return
        if selection.use is Use.SERVICE or (rule, target) not in self._reported:
            self._reported.add((rule, target))
            origin.report(selection.node, rule, problem, fix)

    def _reaches(self, selection: Selection, twin: Build) -> bool:
        """Helm refuses a second release that defines an object of the first."""
        matches = self._twins.matching(twin, selection.scope, selection.conditions)
        is_match = selection.kind == "Pod" and any(each.origin.build is twin for each in matches)
        return is_match and not self._clusters.overlap(selection.origin.build, twin)


def _form(origin: Origin) -> object:
    """Equal for any two charts, any two Kustomize builds, and the plain files of one folder."""
    return origin.build.namespace is None if origin.build.folder else origin.home


def _is_generic(conditions: list[Condition]) -> bool:
    labels = (f"{e.key}={value}" for e in conditions if e.operator == "In" for value in e.values)
    return all(map(_COMMON.fullmatch, labels)) and any(e.operator == "In" for e in conditions)


def _reaches_port(selection: Selection, pods: Target) -> bool:
    """A Service's number leads to every Pod, but a name only to those with a port of that name."""
    ports = selection.ports if selection.use in (Use.SERVICE, Use.BACKEND) else {}
    return not ports or any(port[0].isdigit() or port in pods.ports for port in ports)


def _harm(selection: Selection, pods: Target) -> str:
    spared = "where no traffic goes for lack of its named ports, but `kubectl logs` may"
    return selection.use.if_passing if _reaches_port(selection, pods) else spared

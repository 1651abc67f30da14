"""Selectors that match more than they are meant to."""

from slicekit.labels.lint.findings import quoted
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.rules.alternatives import Alternatives
from slicekit.labels.lint.rules.selections import Selection, Use
from slicekit.labels.lint.rules.targets import MAX_MATCHES, Index, Target


class Breadth:
    """Give it the workloads' selectors last, so that a Job is reported where it does most harm."""

    def __init__(self, alternatives: Alternatives, pods: list[Target]) -> None:
        self._alternatives = alternatives
        self._passing = Index(
            (each, each.labels) for each in pods if each.passing and not each.is_copy
        )
        self._budgets: dict[Target, list[Selection]] = {}
        self._reported: set[Target] = set()
        self._rivals: set[frozenset[Target]] = set()

    def check(self, selection: Selection, matches: list[Target]) -> None:
        use = selection.use
        if use is Use.SERVICE_MONITOR and len(matches) > 1:
            _check_twins(selection, self._surely_matched(selection, matches))
        if not use.if_passing or selection.is_hook or (selection.own and selection.own.passing):
            return
        lasting = [each for each in self._surely_matched(selection, matches) if not each.passing]
        self._check_passing(selection, lasting)
        if use is Use.BUDGET:
            self._check_budgets(selection, lasting)
        elif use is Use.WORKLOAD and selection.own:
            self._check_rivals(selection, selection.own, lasting)
        elif use in (Use.SERVICE, Use.BACKEND) and not selection.is_headless:
            _check_strangers(selection, lasting)

    def _surely_matched(self, selection: Selection, matches: list[Target]) -> list[Target]:
        """Those that will be in the selector's cluster and namespace, with these labels."""
        origin = selection.origin

        def is_sure(target: Target) -> bool:
            if origin.source is target.origin.source or origin.overlay.build.folder:
                return True
            # Without a namespace, only the place of the files says that they belong together.
            within = None if target.namespace else 0 if selection.use is Use.WORKLOAD else 2
            is_in_scope = selection.scope is None or target.namespace in selection.scope
            return is_in_scope and self._alternatives.are_together(origin, target.origin, within)

        return [each for each in matches if not each.is_patched and is_sure(each)]

    def _check_passing(self, selection: Selection, lasting: list[Target]) -> None:
        use = selection.use
        matches = self._passing.matching(selection.scope, selection.conditions)
        passing = self._surely_matched(selection, matches)
        for each in passing:
            # A Service or budget may be meant for a Job, but not for a hook.
            is_meant = each.passing == "Job" and not lasting
            is_harmless = use is Use.POD_MONITOR and each.ports.isdisjoint(selection.ports)
            is_repeat = selection.own is not None and each in self._reported
            if not (is_meant or is_harmless or is_repeat):
                self._reported.update(passing)
                what = "" if each.passing == "Job" else f"the {each.passing} "
                what = f"{'' if each.kind == 'Pod' else 'the Pods of '}{what}{each.describe()}"
                _report(selection, each, f"{what}, {use.if_passing}")
                return

    def _check_budgets(self, selection: Selection, lasting: list[Target]) -> None:
        origin = selection.origin
        for pods in lasting:
            earlier = self._budgets.setdefault(pods, [])
            for other in earlier[:MAX_MATCHES]:
                is_another = other.name != selection.name
                if is_another and self._alternatives.are_together(origin, other.origin):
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
            _report(selection, rival, f"the Pods of {rival.describe()}, {selection.use.if_passing}")


def _report(selection: Selection, target: Target, what: str) -> None:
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
        _report(selection, stranger, what)


def _check_twins(selection: Selection, services: list[Target]) -> None:
    """A chart often gives a headless Service the labels and ports of the usual one."""
    firsts: dict[object, Target] = {}
    for each in services:
        for port in each.ports.intersection(selection.ports) if each.beside else ():
            first = firsts.setdefault((each.namespace, frozenset(each.beside.items()), port), each)
            if first.name != each.name:
                what = f"{each.describe()}, so the Pods of {first.origin.object} are scraped twice"
                _report(selection, each, what)
                return

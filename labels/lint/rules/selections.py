"""The selectors of an object, with what each is meant to select and where."""

import enum
from collections.abc import Iterator

import attrs

from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules.catalog import KINDS, PodTemplate, hook_of
from slicekit.labels.lint.rules.expressions import Condition, conditions, equalities
from slicekit.labels.lint.rules.places import PREFERRED, REQUIRED
from slicekit.labels.lint.rules.registry import NAMESPACE_NAME
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.rules.targets import Port, Scope, Target, port_of
from slicekit.labels.lint.run import Origin
from slicekit.labels.selectors import OPERATORS

_FIELDS = ("matchLabels", "matchExpressions")
_TERMS = f"{REQUIRED}.* {PREFERRED}.*.podAffinityTerm"


class Use(enum.Enum):
    """What a selector is for. The texts stand in messages."""

    def __init__(self, if_none: str, if_passing: str = "") -> None:
        self.if_none = if_none
        self.if_passing = if_passing
        """Empty if the Pods of a Job do no harm."""

    SERVICE = "the Service has no endpoints", "which can then get traffic"
    BACKEND = "the backend has no endpoints", "which can then get traffic"
    BUDGET = "the budget protects nothing", "which the budget then counts"
    WORKLOAD = "", "which `kubectl logs` and autoscalers take for the workload's own"
    SPREAD = "the constraint spreads nothing", "which the constraint then counts"
    AFFINITY = "the affinity cannot be met", ""
    ANTI_AFFINITY = "the anti-affinity keeps nothing apart", ""
    POLICY = "the policy applies to nothing", ""
    PEER = "the peer allows no traffic", ""
    MONITOR = "nothing is scraped", "which Prometheus then scrapes too"
    OTHER = "it has no effect", ""


@attrs.define(eq=False)
class Selection:
    origin: Origin
    node: Node
    use: Use
    conditions: list[Condition]
    scope: Scope
    kind: str = "Pod"
    """That of its targets."""
    ports: dict[Port, Node] = attrs.Factory(dict)
    """Those that it looks up on its targets."""
    own: Target | None = None
    """The Pods of the object that has the selector."""
    is_hook: bool = False
    is_headless: bool = False
    """Its clients go straight to a Pod and a port of their own choice."""


def selections(subject: Subject) -> Iterator[Selection]:
    manifest = subject.manifest
    spec = manifest.root["spec"]
    match manifest.group, manifest.kind:
        case "", "Service" if spec["type"].text != "ExternalName":
            for each in _plain(subject, Use.SERVICE, spec["selector"]):
                ports = spec["ports"].items
                each.ports = _ports((e["targetPort"] or e["port"], e) for e in ports)
                each.is_headless = spec["clusterIP"].text == "None"
                yield each
        case "policy", "PodDisruptionBudget":
            yield from labelled(subject, Use.BUDGET, spec["selector"])
        case "networking.k8s.io", "NetworkPolicy":
            for each in labelled(subject, Use.POLICY, spec["podSelector"]):
                each.ports = _ports((e["port"], e) for e in spec.select("ingress.*.ports.*"))
                yield each
            for peer in spec.select("ingress.*.from.* egress.*.to.*"):
                yield from _across_namespaces(subject, Use.PEER, peer, "podSelector")
        case "monitoring.coreos.com", "ServiceMonitor" | "PodMonitor":
            for each in labelled(subject, Use.MONITOR, spec["selector"]):
                each.kind, reach = manifest.kind.removesuffix("Monitor"), spec["namespaceSelector"]
                names = [name.string for name in reach["matchNames"].items]
                each.scope = None if reach["any"].is_true else scope_of(names or each.scope)
                endpoints = (*spec["endpoints"].items, *spec["podMetricsEndpoints"].items)
                each.ports = _ports((e["port"], e) for e in endpoints)
                yield each
        case known if known in KINDS:
            for path, kind in KINDS[known].selectors.items():
                beside = manifest.root.select(path.replace("Selector", "NamespaceSelector"))
                is_wide = kind in ("Namespace", "ClusterRole", "PersistentVolume") or any(beside)
                for node in manifest.root.select(path):
                    for each in labelled(subject, Use.OTHER, node):
                        each.kind, each.scope = kind, None if is_wide else each.scope
                        yield each


def selections_of_pods(subject: Subject, template: PodTemplate, own: Target) -> Iterator[Selection]:
    read = _plain if subject.manifest.kind == "ReplicationController" else labelled
    found = [each for each in read(subject, Use.WORKLOAD, template.selector) if each.conditions]
    spec = template.node["spec"]
    for constraint in spec["topologySpreadConstraints"].items:
        found += labelled(subject, Use.SPREAD, constraint["labelSelector"])
    for field, use in (("podAffinity", Use.AFFINITY), ("podAntiAffinity", Use.ANTI_AFFINITY)):
        for term in spec["affinity"][field].select(_TERMS) if spec["affinity"][field] else ():
            found += _across_namespaces(subject, use, term, "labelSelector")
    for each in found:
        each.own = own if each.kind == "Pod" else None
        yield each


def labelled(subject: Subject, use: Use, selector: Node) -> list[Selection]:
    """None for a selector that is absent or malformed. The latter has a finding of its own."""
    if selector.type_name != "a mapping" or any(k.text not in _FIELDS for k, _ in selector.pairs()):
        return []
    is_extended = use in (Use.SPREAD, Use.AFFINITY, Use.ANTI_AFFINITY, Use.POLICY, Use.PEER)
    found = list(conditions(subject.origin.overlay.extend(selector) if is_extended else selector))
    if not selector["matchLabels"].is_flat or any(c.operator not in OPERATORS for c in found):
        return []
    return [_selection(subject, use, selector["matchLabels"] or selector, found)]


def scope_of(names: list[str] | Scope) -> Scope:
    return None if not names or any(map(has_placeholder, names)) else tuple(names)


def _plain(subject: Subject, use: Use, selector: Node) -> list[Selection]:
    found = list(equalities(selector))
    return [_selection(subject, use, selector, found)] if found and selector.is_flat else []


def _selection(subject: Subject, use: Use, node: Node, found: list[Condition]) -> Selection:
    found.sort(key=lambda each: each.key)  # As Kustomize does, so that both give one finding.
    origin, is_hook = subject.origin, bool(hook_of(subject.manifest))
    return Selection(origin, node, use, found, (origin.namespace,), is_hook=is_hook)


def _ports(named: Iterator[tuple[Node, Node]]) -> dict[Port, Node]:
    return {port_of(name, port): name for name, port in named if name.string}


def _across_namespaces(subject: Subject, use: Use, term: Node, field: str) -> Iterator[Selection]:
    """A selector of Pods, and the selector of their namespaces that may stand beside it."""
    reach, names = term["namespaceSelector"], [each.string for each in term["namespaces"].items]
    for each in labelled(subject, Use.OTHER, reach):
        yield attrs.evolve(each, kind="Namespace", use=use, scope=None)
    for each in labelled(subject, use, term[field]):
        if reach:
            named = (e.values for e in conditions(reach) if e[1:3] == (NAMESPACE_NAME, "In"))
            each.scope = scope_of([*values, *names] if (values := next(named, None)) else None)
        elif names:
            each.scope = scope_of(names)
        yield each

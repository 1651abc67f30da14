"""The selectors of an object, with what each is meant to select and where."""

import enum
from collections.abc import Iterator

import attrs

from slicekit.labels.lint.reading.nodes import Node, Scalar
from slicekit.labels.lint.reading.templates import has_placeholder
from slicekit.labels.lint.rules.expressions import Condition, conditions, equalities
from slicekit.labels.lint.rules.pods import PodTemplate, hook_of
from slicekit.labels.lint.rules.subject import Origin, Subject
from slicekit.labels.lint.rules.targets import NAMESPACE_NAME, Port, Scope, Target
from slicekit.labels.selectors import OPERATORS

_FIELDS = ("matchLabels", "matchExpressions")


class Use(enum.Enum):
    """What a selector is for. The texts stand in messages."""

    def __init__(self, selects: str, if_none: str, if_passing: str = "") -> None:
        self.selects = selects
        self.if_none = if_none
        self.if_passing = if_passing
        """Empty if the Pods of a Job do no harm."""

    SERVICE = "Pod", "the Service has no endpoints", "which can then get traffic"
    BACKEND = "Pod", "the backend has no endpoints", "which can then get traffic"
    BUDGET = "Pod", "the budget protects nothing", "which the budget then counts"
    WORKLOAD = "Pod", "", "which `kubectl logs` and autoscalers take for the workload's own"
    SPREAD = "Pod", "the constraint spreads nothing", "which the constraint then counts"
    POLICY = "Pod", "the policy applies to nothing"
    PEER = "Pod", "the peer allows no traffic"
    PEER_NAMESPACE = "Namespace", "the peer allows no traffic"
    POD_MONITOR = "Pod", "nothing is scraped", "which Prometheus then scrapes too"
    SERVICE_MONITOR = "Service", "nothing is scraped"


@attrs.define(eq=False)
class Selection:
    origin: Origin
    node: Node
    use: Use
    conditions: list[Condition]
    name: str
    namespace: str
    scope: Scope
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
                each.ports = _target_ports(spec)
                each.is_headless = spec["clusterIP"].text == "None"
                yield each
        case "policy", "PodDisruptionBudget":
            yield from labelled(subject, Use.BUDGET, spec["selector"])
        case "networking.k8s.io", "NetworkPolicy":
            yield from _of_policy(subject, spec)
        case "monitoring.coreos.com", "ServiceMonitor":
            yield from _of_monitor(subject, Use.SERVICE_MONITOR, spec, spec["endpoints"])
        case "monitoring.coreos.com", "PodMonitor":
            yield from _of_monitor(subject, Use.POD_MONITOR, spec, spec["podMetricsEndpoints"])


def selections_of_pods(subject: Subject, template: PodTemplate, own: Target) -> Iterator[Selection]:
    read = _plain if subject.manifest.kind == "ReplicationController" else labelled
    found = [each for each in read(subject, Use.WORKLOAD, template.selector) if each.conditions]
    for constraint in template.node["spec"]["topologySpreadConstraints"].items:
        found += labelled(subject, Use.SPREAD, constraint["labelSelector"])
    for each in found:
        each.own = own
        yield each


def _target_ports(service_spec: Node) -> dict[Port, Node]:
    return {
        (node.text, port["protocol"].string or "TCP"): node
        for port in service_spec["ports"].items
        if (node := port["targetPort"] or port["port"]).string
    }


def labelled(subject: Subject, use: Use, selector: Node) -> list[Selection]:
    """None for a selector that is absent or malformed. The latter has a finding of its own."""
    if selector.type_name != "a mapping" or any(k.text not in _FIELDS for k, _ in selector.pairs()):
        return []
    found = list(conditions(selector))
    if not _is_flat(selector["matchLabels"]) or any(c.operator not in OPERATORS for c in found):
        return []
    return [_selection(subject, use, selector, found)]


def _plain(subject: Subject, use: Use, selector: Node) -> list[Selection]:
    found = list(equalities(selector))
    return [_selection(subject, use, selector, found)] if found and _is_flat(selector) else []


def _is_flat(labels: Node) -> bool:
    return all(isinstance(value, Scalar) for _, value in labels.pairs())


def _selection(subject: Subject, use: Use, selector: Node, found: list[Condition]) -> Selection:
    manifest = subject.manifest
    namespace = "" if has_placeholder(manifest.namespace) else manifest.namespace
    node = found[0].node if found else selector
    selection = Selection(subject.origin, node, use, found, manifest.name, namespace, (namespace,))
    selection.is_hook = bool(hook_of(manifest))
    return selection


def _of_policy(subject: Subject, spec: Node) -> Iterator[Selection]:
    for each in labelled(subject, Use.POLICY, spec["podSelector"]):
        each.ports = {
            (port["port"].text, port["protocol"].string or "TCP"): port["port"]
            for rule in spec["ingress"].items
            for port in rule["ports"].items
            if port["port"].string
        }
        yield each
    peers = [peer for rule in spec["ingress"].items for peer in rule["from"].items]
    peers += [peer for rule in spec["egress"].items for peer in rule["to"].items]
    for peer in peers:
        for each in labelled(subject, Use.PEER_NAMESPACE, peer["namespaceSelector"]):
            each.scope = None
            yield each
        for each in labelled(subject, Use.PEER, peer["podSelector"]):
            if peer["namespaceSelector"]:
                each.scope = _named_namespaces(peer["namespaceSelector"])
            yield each


def _named_namespaces(selector: Node) -> Scope:
    for each in conditions(selector):
        if (each.key, each.operator) == (NAMESPACE_NAME, "In"):
            return _scope(sorted(each.values))
    return None


def _of_monitor(subject: Subject, use: Use, spec: Node, endpoints: Node) -> Iterator[Selection]:
    for each in labelled(subject, use, spec["selector"]):
        if spec["namespaceSelector"]["any"].is_true:
            each.scope = None
        elif names := spec["namespaceSelector"]["matchNames"].items:
            each.scope = _scope([name.string for name in names])
        each.ports = {
            (e["port"].text, "TCP"): e["port"] for e in endpoints.items if e["port"].string
        }
        yield each


def _scope(names: list[str]) -> Scope:
    return None if any(map(has_placeholder, names)) else tuple(names)

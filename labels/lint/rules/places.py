"""Where labels and selectors stand in each kind.

A layout mirrors the object: a dict for fields, a list of one for items, a tuple for several
layouts of one node, and a check at each leaf.
"""

from collections.abc import Callable

from slicekit.labels.lint.reading.nodes import Node
from slicekit.labels.lint.rules import expressions, workloads
from slicekit.labels.lint.rules.catalog import KINDS
from slicekit.labels.lint.rules.conventions import check_app_protocol, check_crd_group
from slicekit.labels.lint.rules.expressions import check_plain_selector, check_selector
from slicekit.labels.lint.rules.pairs import check_key, check_labels, is_list, is_map
from slicekit.labels.lint.rules.subject import Subject
from slicekit.labels.lint.rules.team import check_own_labels
from slicekit.labels.syntax import is_reserved

Layout = (
    dict[str, "Layout"] | list["Layout"] | tuple["Layout", ...] | Callable[[Subject, Node], None]
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

_LABELS: Layout = (check_labels, check_own_labels)
_METADATA: Layout = {"labels": _LABELS}
_NODE_SELECTOR: Layout = {"nodeSelectorTerms": [expressions.check_required_term]}
_POD_AFFINITY: Layout = {
    REQUIRED: [workloads.check_pod_affinity_term],
    PREFERRED: [{"podAffinityTerm": workloads.check_pod_affinity_term}],
}
_AFFINITY: Layout = {
    "nodeAffinity": {
        REQUIRED: _NODE_SELECTOR,
        PREFERRED: [{"preference": expressions.check_preferred_term}],
    },
    "podAffinity": _POD_AFFINITY,
    "podAntiAffinity": _POD_AFFINITY,
}
_CLAIM_SPEC: Layout = {"selector": check_selector}
_CLAIM: Layout = {"metadata": _METADATA, "spec": _CLAIM_SPEC}
_VOLUME: Layout = {
    "ephemeral": {"volumeClaimTemplate": _CLAIM},
    "projected": {"sources": [{"clusterTrustBundle": {"labelSelector": check_selector}}]},
}
_POD_SPEC: Layout = {
    "nodeSelector": check_plain_selector,
    "affinity": _AFFINITY,
    "topologySpreadConstraints": [workloads.check_spread_constraint],
    "volumes": [_VOLUME],
}
_TEMPLATE: Layout = {"template": {"metadata": _METADATA, "spec": _POD_SPEC}}
_REPLICAS: Layout = (_TEMPLATE, workloads.check_replicas)
_JOB_SPEC: Layout = (_TEMPLATE, workloads.check_job)
_PORTS: Layout = {"ports": [{"appProtocol": check_app_protocol}]}
_PEER: Layout = {"podSelector": check_selector, "namespaceSelector": check_selector}
_MATCH: Layout = {"namespaceSelector": check_selector, "objectSelector": check_selector}
_POLICY: Layout = {"spec": {"matchConstraints": _MATCH}}
_BINDING: Layout = {"spec": {"matchResources": _MATCH, "paramRef": {"selector": check_selector}}}
_SELECTS: Layout = {"spec": {"selector": check_selector}}

_LAYOUTS: dict[tuple[str, str], Layout] = {
    ("", "Pod"): {"spec": _POD_SPEC},
    ("", "PodTemplate"): _TEMPLATE,
    ("", "ReplicationController"): {"spec": (_TEMPLATE, workloads.check_replication_controller)},
    ("", "Service"): {"spec": ({"selector": check_plain_selector}, _PORTS)},
    ("", "Endpoints"): {"subsets": [_PORTS]},
    ("", "PersistentVolumeClaim"): {"spec": _CLAIM_SPEC},
    ("", "PersistentVolume"): {"spec": {"nodeAffinity": {"required": _NODE_SELECTOR}}},
    ("apps", "Deployment"): {"spec": _REPLICAS},
    ("apps", "ReplicaSet"): {"spec": _REPLICAS},
    ("apps", "DaemonSet"): {"spec": _REPLICAS},
    ("apps", "StatefulSet"): {"spec": (_REPLICAS, {"volumeClaimTemplates": [_CLAIM]})},
    ("batch", "Job"): {"spec": _JOB_SPEC},
    ("batch", "CronJob"): {"spec": {"jobTemplate": {"metadata": _METADATA, "spec": _JOB_SPEC}}},
    ("policy", "PodDisruptionBudget"): _SELECTS,
    ("discovery.k8s.io", "EndpointSlice"): _PORTS,
    ("networking.k8s.io", "NetworkPolicy"): {
        "spec": {
            "podSelector": check_selector,
            "ingress": [{"from": [_PEER]}],
            "egress": [{"to": [_PEER]}],
        }
    },
    ("rbac.authorization.k8s.io", "ClusterRole"): {
        "aggregationRule": {"clusterRoleSelectors": [check_selector]}
    },
    ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"): {"webhooks": [_MATCH]},
    ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration"): {"webhooks": [_MATCH]},
    ("admissionregistration.k8s.io", "MutatingAdmissionPolicy"): _POLICY,
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicy"): _POLICY,
    ("admissionregistration.k8s.io", "MutatingAdmissionPolicyBinding"): _BINDING,
    ("admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding"): _BINDING,
    ("apiextensions.k8s.io", "CustomResourceDefinition"): {"spec": {"group": check_crd_group}},
    ("node.k8s.io", "RuntimeClass"): {"scheduling": {"nodeSelector": check_plain_selector}},
    ("resource.k8s.io", "ResourceClaimTemplate"): {"spec": {"metadata": _METADATA}},
    ("storage.k8s.io", "CSIStorageCapacity"): {"nodeTopology": check_selector},
    ("storage.k8s.io", "StorageClass"): {
        "allowedTopologies": [{"matchLabelExpressions": [{"key": check_key}]}]
    },
    ("slicekit.dev", "PodBackend"): {"spec": ({"selector": check_selector}, _PORTS)},
    ("slicekit.dev", "ExternalBackend"): {"spec": _PORTS},
}

BUILT_IN_KINDS = frozenset(
    (group, kind) for group, kind in _LAYOUTS if "." not in group or is_reserved(group)
)

_CUSTOM_WORKLOAD: Layout = (_TEMPLATE, workloads.check_custom_workload)
_GENERATORS: Layout = [{"options": _METADATA}]
_KUSTOMIZATION: Layout = {
    "commonLabels": _LABELS,
    "labels": [{"pairs": _LABELS}],
    "generatorOptions": _METADATA,
    "configMapGenerator": _GENERATORS,
    "secretGenerator": _GENERATORS,
}

_FAMILIAR_FIELDS: dict[str, Layout] = {
    "metadata": {"labels": check_labels},
    "podMetadata": {"labels": check_labels},
    "nodeSelector": check_labels,
    "affinity": _AFFINITY,
    "nodeSelectorTerms": [expressions.check_required_term],
    "preference": expressions.check_preferred_term,
    "topologySpreadConstraints": [workloads.check_spread_constraint],
}
# Schemas describe labels without being any, and a chart's values can mean anything.
_OPAQUE_FIELDS = frozenset(["openAPIV3Schema", "schema", "properties", "values", "valuesObject"])


def check_places(subject: Subject) -> None:
    manifest = subject.manifest
    _walk(subject, manifest.root, {"metadata": _METADATA})
    if layout := _LAYOUTS.get((manifest.group, manifest.kind)):
        _walk(subject, manifest.root, layout)
        return
    known: set[Node] = set()
    if fields := KINDS.get((manifest.group, manifest.kind)):
        for paths, layout in (
            (fields.labels, _LABELS),
            (" ".join(fields.selectors), check_selector),
            (fields.workload, _CUSTOM_WORKLOAD),
            (fields.job, _TEMPLATE),
        ):
            for node in manifest.root.select(paths):
                _walk(subject, node, layout)
                known.add(node)
    subject.is_guess = True
    _search(subject, manifest.root["spec"], known)
    subject.is_guess = False


def check_kustomization(subject: Subject) -> None:
    _walk(subject, subject.manifest.root, _KUSTOMIZATION)


def _walk(subject: Subject, node: Node, layout: Layout) -> None:
    if callable(layout):
        layout(subject, node)
    elif isinstance(layout, dict):
        if is_map(subject, node):
            for name, inner in layout.items():
                if child := node[name]:
                    _walk(subject, child, inner)
    elif isinstance(layout, list):
        if is_list(subject, node):
            for item in node.items:
                _walk(subject, item, layout[0])
    else:
        for each in layout:
            _walk(subject, node, each)


def _search(subject: Subject, spec: Node, known: set[Node]) -> None:
    """Finds what other kinds borrow from the built-in ones. A bare `labels` could be anything."""
    pending = [spec]
    while pending:
        node = pending.pop()
        if node in known:
            continue
        if node["matchLabels"] or node["matchExpressions"]:
            check_selector(subject, node)
            continue
        pending += node.items
        for key, value in node.pairs():
            if value.text or key.text in _OPAQUE_FIELDS:
                continue
            layout = _FAMILIAR_FIELDS.get(key.text)
            if layout is None or (key.text == "nodeSelector" and not value.is_flat):
                pending.append(value)
            else:
                _walk(subject, value, layout)

"""Where well-known custom resources hold labels. To teach the linter a kind, add a row.

A path is field names between dots, with `*` for each item of a list.
"""

from collections.abc import Iterator
from typing import NamedTuple

from slicekit.labels.lint.reading.nodes import Node


class Fields(NamedTuple):
    """Each is paths between spaces."""

    labels: str = ""
    """Labels that an operator hands on to what it makes."""
    selectors: str = ""
    """Label selectors, with `matchLabels` and `matchExpressions`."""
    workload: str = ""
    """A `selector` beside a Pod `template` that it must match, as in a Deployment's spec."""
    job: str = ""
    """The spec of a Job."""


_WORKLOAD = Fields(workload="spec")
_POD_METADATA = Fields("spec.podMetadata.labels")
_COMMON_METADATA = Fields("spec.commonMetadata.labels")
_MONITOR = Fields(selectors="spec.selector")
_PROMETHEUS = Fields(
    "spec.podMetadata.labels",
    "spec.serviceMonitorSelector spec.podMonitorSelector spec.probeSelector spec.ruleSelector",
)
_WORKFLOW = Fields("spec.podMetadata.labels spec.workflowMetadata.labels")
_STRIMZI = Fields("spec.template.pod.metadata.labels")

CUSTOM_KINDS: dict[tuple[str, str], Fields] = {
    ("argoproj.io", "Rollout"): Fields(
        "spec.strategy.canary.canaryMetadata.labels spec.strategy.canary.stableMetadata.labels "
        "spec.strategy.blueGreen.activeMetadata.labels "
        "spec.strategy.blueGreen.previewMetadata.labels",
        workload="spec",
    ),
    ("argoproj.io", "Experiment"): Fields(workload="spec.templates.*"),
    ("argoproj.io", "Application"): Fields(
        "spec.syncPolicy.managedNamespaceMetadata.labels spec.source.kustomize.commonLabels"
    ),
    ("argoproj.io", "Workflow"): _POD_METADATA,
    ("argoproj.io", "WorkflowTemplate"): _WORKFLOW,
    ("argoproj.io", "ClusterWorkflowTemplate"): _WORKFLOW,
    ("argoproj.io", "CronWorkflow"): Fields(
        "spec.workflowMetadata.labels spec.workflowSpec.podMetadata.labels"
    ),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"): _COMMON_METADATA,
    ("helm.toolkit.fluxcd.io", "HelmRelease"): Fields(
        "spec.commonMetadata.labels spec.chart.metadata.labels"
    ),
    ("fluxcd.controlplane.io", "FluxInstance"): _COMMON_METADATA,
    ("fluxcd.controlplane.io", "ResourceSet"): _COMMON_METADATA,
    ("postgresql.cnpg.io", "Cluster"): Fields(
        "spec.inheritedMetadata.labels spec.serviceAccountTemplate.metadata.labels "
        "spec.managed.services.additional.*.serviceTemplate.metadata.labels"
    ),
    ("postgresql.cnpg.io", "Pooler"): Fields(
        "spec.template.metadata.labels spec.serviceTemplate.metadata.labels"
    ),
    ("postgres-operator.crunchydata.com", "PostgresCluster"): Fields(
        "spec.metadata.labels spec.instances.*.metadata.labels"
    ),
    ("cert-manager.io", "Certificate"): Fields("spec.secretTemplate.labels"),
    ("external-secrets.io", "ExternalSecret"): Fields("spec.target.template.metadata.labels"),
    ("bitnami.com", "SealedSecret"): Fields("spec.template.metadata.labels"),
    ("gateway.networking.k8s.io", "Gateway"): Fields(
        "spec.infrastructure.labels", "spec.listeners.*.allowedRoutes.namespaces.selector"
    ),
    ("karpenter.sh", "NodePool"): Fields("spec.template.metadata.labels"),
    ("serving.knative.dev", "Service"): Fields("spec.template.metadata.labels"),
    ("keda.sh", "ScaledJob"): Fields(job="spec.jobTargetRef"),
    ("jobset.x-k8s.io", "JobSet"): Fields(job="spec.replicatedJobs.*.template.spec"),
    ("apps.kruise.io", "CloneSet"): _WORKLOAD,
    ("apps.kruise.io", "StatefulSet"): _WORKLOAD,
    ("apps.kruise.io", "DaemonSet"): _WORKLOAD,
    ("kafka.strimzi.io", "Kafka"): Fields("spec.kafka.template.pod.metadata.labels"),
    ("kafka.strimzi.io", "KafkaConnect"): _STRIMZI,
    ("kafka.strimzi.io", "KafkaNodePool"): _STRIMZI,
    ("elasticsearch.k8s.elastic.co", "Elasticsearch"): Fields(
        "spec.nodeSets.*.podTemplate.metadata.labels"
    ),
    ("monitoring.coreos.com", "Prometheus"): _PROMETHEUS,
    ("monitoring.coreos.com", "PrometheusAgent"): _PROMETHEUS,
    ("monitoring.coreos.com", "Alertmanager"): _POD_METADATA,
    ("monitoring.coreos.com", "ThanosRuler"): _POD_METADATA,
    ("monitoring.coreos.com", "PodMonitor"): _MONITOR,
    ("monitoring.coreos.com", "ServiceMonitor"): _MONITOR,
}


def nodes_at(root: Node, paths: str) -> Iterator[Node]:
    for path in paths.split():
        nodes = [root]
        for name in path.split("."):
            nodes = [
                each for node in nodes for each in (node.items if name == "*" else [node[name]])
            ]
        yield from filter(None, nodes)

"""Where well-known kinds hold Pods, labels and selectors. To teach the linter a kind, add a row.

A path is field names between dots, with `*` for each item of a list.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import ABSENT, Node


class Fields(NamedTuple):
    """Each is paths between spaces."""

    labels: str = ""
    """Labels that an operator hands on to what it makes."""
    selectors: Mapping[str, str] = {}
    """Label selectors, each with the kind that it selects."""
    workload: str = ""
    """A `selector` beside a Pod `template` that it must match, as in a Deployment's spec."""
    job: str = ""
    """The spec of a Job."""


CSV = "ClusterServiceVersion"
"""In an OLM bundle, it holds a copy of the operator's Deployments."""
_WORKLOAD = Fields(workload="spec")
_COMMON_METADATA = Fields("spec.commonMetadata.labels")
_ADMISSION = {
    "WebhookConfiguration": "webhooks.*",
    "AdmissionPolicy": "spec.matchConstraints",
    "AdmissionPolicyBinding": "spec.matchResources",
}
_MONITORING = {
    "serviceMonitor": "ServiceMonitor",
    "podMonitor": "PodMonitor",
    "probe": "Probe",
    "scrapeConfig": "ScrapeConfig",
    "rule": "PrometheusRule",
    "alertmanagerConfig": "AlertmanagerConfig",
}
_PROMETHEUS = Fields(
    "spec.podMetadata.labels",
    {f"spec.{field}Selector": kind for field, kind in _MONITORING.items()}
    | {f"spec.{field}NamespaceSelector": "Namespace" for field in _MONITORING},
)
_WORKFLOW = Fields("spec.podMetadata.labels spec.workflowMetadata.labels")
_STRIMZI = Fields("spec.template.pod.metadata.labels")

SELECTED_KINDS = {
    *(("", kind) for kind in ("Service", "Namespace", "PersistentVolume")),
    *(("monitoring.coreos.com", kind) for kind in _MONITORING.values()),
    ("rbac.authorization.k8s.io", "ClusterRole"),
}
KINDS: dict[tuple[str, str], Fields] = {
    **{("apps", k): _WORKLOAD for k in ("Deployment", "ReplicaSet", "DaemonSet", "StatefulSet")},
    ("", "ReplicationController"): _WORKLOAD,
    ("batch", "Job"): Fields(job="spec"),
    ("batch", "CronJob"): Fields(job="spec.jobTemplate.spec"),
    ("", "PersistentVolumeClaim"): Fields(selectors={"spec.selector": "PersistentVolume"}),
    ("rbac.authorization.k8s.io", "ClusterRole"): Fields(
        selectors={"aggregationRule.clusterRoleSelectors.*": "ClusterRole"}
    ),
    **{
        ("admissionregistration.k8s.io", action + kind): Fields(
            selectors={f"{path}.namespaceSelector": "Namespace"}
        )
        for action in ("Mutating", "Validating")
        for kind, path in _ADMISSION.items()
    },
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
    ("argoproj.io", "Workflow"): _WORKFLOW,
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
        "spec.infrastructure.labels",
        {"spec.listeners.*.allowedRoutes.namespaces.selector": "Namespace"},
    ),
    ("karpenter.sh", "NodePool"): Fields("spec.template.metadata.labels"),
    ("serving.knative.dev", "Service"): Fields("spec.template.metadata.labels"),
    ("keda.sh", "ScaledJob"): Fields(job="spec.jobTargetRef"),
    ("jobset.x-k8s.io", "JobSet"): Fields(job="spec.replicatedJobs.*.template.spec"),
    ("apps.kruise.io", "CloneSet"): _WORKLOAD,
    ("apps.kruise.io", "StatefulSet"): _WORKLOAD,
    ("apps.kruise.io", "DaemonSet"): _WORKLOAD,
    ("operators.coreos.com", CSV): Fields(workload="spec.install.spec.deployments.*.spec"),
    ("kafka.strimzi.io", "Kafka"): Fields("spec.kafka.template.pod.metadata.labels"),
    ("kafka.strimzi.io", "KafkaConnect"): _STRIMZI,
    ("kafka.strimzi.io", "KafkaNodePool"): _STRIMZI,
    ("elasticsearch.k8s.elastic.co", "Elasticsearch"): Fields(
        "spec.nodeSets.*.podTemplate.metadata.labels"
    ),
    ("monitoring.coreos.com", "Prometheus"): _PROMETHEUS,
    ("monitoring.coreos.com", "PrometheusAgent"): _PROMETHEUS,
    ("monitoring.coreos.com", "Alertmanager"): _PROMETHEUS,
    ("monitoring.coreos.com", "ThanosRuler"): _PROMETHEUS,
    ("monitoring.coreos.com", "PodMonitor"): Fields(selectors={"spec.selector": "Pod"}),
    ("monitoring.coreos.com", "ServiceMonitor"): Fields(selectors={"spec.selector": "Service"}),
}


class PodTemplate(NamedTuple):
    node: Node
    """Has `metadata` and `spec`. A Pod is its own template."""
    selector: Node = ABSENT
    """That of a workload which keeps the Pods running."""
    is_job: bool = False


def pod_templates(manifest: Manifest) -> Iterator[PodTemplate]:
    root = manifest.root
    if (manifest.group, manifest.kind) == ("", "Pod"):
        yield PodTemplate(root)
    elif fields := KINDS.get((manifest.group, manifest.kind)):
        specs = (each for each in root.select(fields.workload) if each["template"])
        yield from (PodTemplate(each["template"], each["selector"]) for each in specs)
        specs = (each for each in root.select(fields.job) if each["template"])
        yield from (PodTemplate(each["template"], is_job=True) for each in specs)


def hook_of(manifest: Manifest) -> str:
    """`test` or `hook` for an object that Helm or Argo CD makes anew for each run, else empty."""
    annotations = manifest.root["metadata"]["annotations"]
    events = annotations["helm.sh/hook"].text + annotations["argocd.argoproj.io/hook"].text
    return events and ("test" if re.search(r"\btest", events) else "hook")


def controller_of(metadata: Node) -> Node:
    """The owner reference of the object's controller."""
    references = metadata["ownerReferences"].items
    return next((each for each in references if each["controller"].is_true), ABSENT)

"""The label keys that Kubernetes and its sub-projects define under their own domains."""

from slicekit.labels.lint.versions import Version

_NAMES_BY_PREFIX = {
    "kubernetes.io": "arch os hostname metadata.name service-name cluster-service bootstrapping "
    "role name legacy-token-last-used legacy-token-invalid-since minikube-addons",
    "app.kubernetes.io": "name instance version component part-of managed-by",
    "apps.kubernetes.io": "pod-index",
    "addonmanager.kubernetes.io": "mode",
    "alpha.service-controller.kubernetes.io": "exclude-balancer",
    "apiserver.kubernetes.io": "identity",
    "applyset.kubernetes.io": "id part-of is-parent-type",
    "batch.kubernetes.io": "job-name controller-uid job-completion-index",
    "endpoints.kubernetes.io": "managed-by",
    "endpointslice.kubernetes.io": "managed-by skip-mirror",
    "ipaddress.kubernetes.io": "ip-family managed-by",
    "kube-aggregator.kubernetes.io": "automanaged",
    "multicluster.kubernetes.io": "service-name source-cluster",
    "node.kubernetes.io": "instance-type windows-build exclude-from-external-load-balancers "
    "exclude-disruption lifecycle role",
    "pod-security.kubernetes.io": "enforce enforce-version audit audit-version warn warn-version",
    "resource.kubernetes.io": "admin-access",
    "resource.k8s.io": "admin-access",
    "service.kubernetes.io": "headless service-proxy-name",
    "statefulset.kubernetes.io": "pod-name",
    "topology.kubernetes.io": "zone region",
}
REGISTERED = frozenset(
    f"{prefix}/{name}" for prefix, names in _NAMES_BY_PREFIX.items() for name in names.split()
)

NAMESPACE_NAME = "kubernetes.io/metadata.name"
NAME_KEYS = ("app.kubernetes.io/name", "app", "k8s-app", "app-name", "application", "name", "run")
"""Those that are used for an application's name."""

OPEN_DOMAINS = (
    "node-role.kubernetes.io",
    "node-restriction.kubernetes.io",
    "feature.node.kubernetes.io",
    "nfd.node.kubernetes.io",
    "kubelet.kubernetes.io",
    "storage.kubernetes.io",
    "cluster-autoscaler.kubernetes.io",
    "rbac.authorization.k8s.io",
    "networking.k8s.io",
    "csi.k8s.io",
    "storage.k8s.io",
    "sigs.k8s.io",
    "kops.k8s.io",
    "minikube.k8s.io",
    "prow.k8s.io",
    "sparkoperator.k8s.io",
)
"""Any name may stand under these and their subdomains: users or another project choose it."""

ANNOTATIONS = {
    "endpoints.kubernetes.io/last-change-trigger-time",
    "endpoints.kubernetes.io/over-capacity",
    "ingressclass.kubernetes.io/is-default-class",
    "kubectl.kubernetes.io/default-container",
    "kubernetes.io/change-cause",
    "kubernetes.io/description",
    "kubernetes.io/ingress.class",
    "service.kubernetes.io/topology-aware-hints",
    "service.kubernetes.io/topology-mode",
    "storageclass.kubernetes.io/is-default-class",
}

DEPRECATED: dict[str, tuple[Version, str | None]] = {
    "app.kubernetes.io/created-by": (Version(1, 9), None),
    "beta.kubernetes.io/arch": (Version(1, 14), "kubernetes.io/arch"),
    "beta.kubernetes.io/os": (Version(1, 14), "kubernetes.io/os"),
    "beta.kubernetes.io/instance-type": (Version(1, 17), "node.kubernetes.io/instance-type"),
    "failure-domain.beta.kubernetes.io/region": (Version(1, 17), "topology.kubernetes.io/region"),
    "failure-domain.beta.kubernetes.io/zone": (Version(1, 17), "topology.kubernetes.io/zone"),
    "node-role.kubernetes.io/master": (Version(1, 20), "node-role.kubernetes.io/control-plane"),
    "controller-uid": (Version(1, 27), "batch.kubernetes.io/controller-uid"),
    "job-name": (Version(1, 27), "batch.kubernetes.io/job-name"),
}
"""Since when, and the successor."""

APP_PROTOCOLS = ("kubernetes.io/h2c", "kubernetes.io/ws", "kubernetes.io/wss")

OTHER_PROJECTS = {
    "helm.sh/chart",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/secret-type",
    "istio.io/rev",
    "istio.io/dataplane-mode",
    "sidecar.istio.io/inject",
    "karpenter.sh/capacity-type",
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "azure.workload.identity/use",
    "cnpg.io/cluster",
}
"""Keys that are typed often enough to be misspelt."""

_ADDED_KEYS = {
    "pod-template-hash",
    "pod-template-generation",
    "controller-revision-hash",
    "rollouts-pod-template-hash",
    "controller-uid",
    "job-name",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
}
_ADDED_PREFIXES = (
    "batch.kubernetes.io/",
    "apps.kubernetes.io/",
    "statefulset.kubernetes.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "security.istio.io/",
    "service.istio.io/",
    "linkerd.io/",
)
INJECTED_PORTS = ("http-envoy-prom", "linkerd-admin", "linkerd-proxy", "dapr-http", "dapr-metrics")
"""Those of sidecars that a webhook adds."""


def is_added_later(key: str) -> bool:
    """Whether Kubernetes, Flux or a service mesh sets the label, so that no file has it."""
    return key in _ADDED_KEYS or key.startswith(_ADDED_PREFIXES)


def is_under(domain: str, parents: tuple[str, ...]) -> bool:
    return any(domain == parent or domain.endswith(f".{parent}") for parent in parents)

"""Kubernetes releases."""

import re
from typing import NamedTuple, Self

_VERSION = re.compile(r"v?1\.([0-9]{1,3})(?:\.(?:[0-9]+|x))?(?:[-+].*)?")


class Version(NamedTuple):
    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `1.31`, `v1.31.4` or `v1.31.4-gke.1`. Raises ValueError."""
        if match := _VERSION.fullmatch(text.strip()):
            return cls(1, int(match[1]))
        raise ValueError(f"{text!r} is not a Kubernetes version, such as {NEWEST}")

    @classmethod
    def checked(cls, text: str) -> str:
        """`text` with its patch number, which matters to charts. Raises ValueError."""
        cls.parse(text)
        return text.strip()

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


NEWEST = Version(1, 34)
"""The default, and the last release of which more is known than its removals."""

_WORKLOADS = "Deployment DaemonSet ReplicaSet"
_FLOW_CONTROL = "FlowSchema PriorityLevelConfiguration"
_REVIEWS = "SubjectAccessReview LocalSubjectAccessReview SelfSubjectAccessReview"
_WEBHOOKS = "MutatingWebhookConfiguration ValidatingWebhookConfiguration"
REMOVED_APIS = {
    (old, kind): (Version(1, minor), new if "/" in new or not new else f"{group}/{new}")
    for minor, old, new, kinds in (
        (16, "extensions/v1beta1", "apps/v1", _WORKLOADS),
        (16, "extensions/v1beta1", "networking.k8s.io/v1", "NetworkPolicy"),
        (16, "extensions/v1beta1", "", "PodSecurityPolicy"),
        (16, "apps/v1beta1", "v1", "Deployment StatefulSet ReplicaSet ControllerRevision"),
        (16, "apps/v1beta2", "v1", f"{_WORKLOADS} StatefulSet ControllerRevision"),
        (21, "batch/v2alpha1", "v1", "CronJob"),
        (22, "extensions/v1beta1", "networking.k8s.io/v1", "Ingress"),
        (22, "networking.k8s.io/v1beta1", "v1", "Ingress IngressClass"),
        (22, "admissionregistration.k8s.io/v1beta1", "v1", _WEBHOOKS),
        (22, "apiextensions.k8s.io/v1beta1", "v1", "CustomResourceDefinition"),
        (22, "apiregistration.k8s.io/v1beta1", "v1", "APIService"),
        (22, "authentication.k8s.io/v1beta1", "v1", "TokenReview"),
        (22, "authorization.k8s.io/v1beta1", "v1", f"{_REVIEWS} SelfSubjectRulesReview"),
        (22, "certificates.k8s.io/v1beta1", "v1", "CertificateSigningRequest"),
        (22, "coordination.k8s.io/v1beta1", "v1", "Lease"),
        (22, "rbac.authorization.k8s.io/v1beta1", "v1", "Role RoleBinding"),
        (22, "rbac.authorization.k8s.io/v1beta1", "v1", "ClusterRole ClusterRoleBinding"),
        (22, "scheduling.k8s.io/v1beta1", "v1", "PriorityClass"),
        (22, "storage.k8s.io/v1beta1", "v1", "CSIDriver CSINode StorageClass VolumeAttachment"),
        (25, "batch/v1beta1", "v1", "CronJob"),
        (25, "discovery.k8s.io/v1beta1", "v1", "EndpointSlice"),
        (25, "events.k8s.io/v1beta1", "v1", "Event"),
        (25, "autoscaling/v2beta1", "v2", "HorizontalPodAutoscaler"),
        (25, "policy/v1beta1", "v1", "PodDisruptionBudget"),
        (25, "policy/v1beta1", "", "PodSecurityPolicy"),
        (25, "node.k8s.io/v1beta1", "v1", "RuntimeClass"),
        (26, "autoscaling/v2beta2", "v2", "HorizontalPodAutoscaler"),
        (26, "flowcontrol.apiserver.k8s.io/v1beta1", "v1", _FLOW_CONTROL),
        (27, "storage.k8s.io/v1beta1", "v1", "CSIStorageCapacity"),
        (29, "flowcontrol.apiserver.k8s.io/v1beta2", "v1", _FLOW_CONTROL),
        (32, "flowcontrol.apiserver.k8s.io/v1beta3", "v1", _FLOW_CONTROL),
        (33, "authentication.k8s.io/v1beta1", "v1", "SelfSubjectReview"),
        (34, "admissionregistration.k8s.io/v1beta1", "v1", "ValidatingAdmissionPolicy"),
        (34, "admissionregistration.k8s.io/v1beta1", "v1", "ValidatingAdmissionPolicyBinding"),
        (37, "networking.k8s.io/v1beta1", "v1", "ServiceCIDR IPAddress"),
        (37, "storage.k8s.io/v1beta1", "v1", "VolumeAttributesClass"),
        (38, "resource.k8s.io/v1beta1", "v1", "ResourceClaim ResourceClaimTemplate"),
        (38, "resource.k8s.io/v1beta1", "v1", "DeviceClass ResourceSlice"),
    )
    for group in [old.partition("/")[0]]
    for kind in kinds.split()
}
"""By apiVersion and kind: the release that removed it, and the apiVersion to use, if any."""

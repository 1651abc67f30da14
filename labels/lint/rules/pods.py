"""Where an object describes Pods, and how long they live."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from slicekit.labels.lint.reading.manifests import Manifest
from slicekit.labels.lint.reading.nodes import ABSENT, Node
from slicekit.labels.lint.rules.custom import CUSTOM_KINDS, Fields, nodes_at

_BUILT_IN = {
    ("", "ReplicationController"): Fields(workload="spec"),
    ("apps", "Deployment"): Fields(workload="spec"),
    ("apps", "ReplicaSet"): Fields(workload="spec"),
    ("apps", "DaemonSet"): Fields(workload="spec"),
    ("apps", "StatefulSet"): Fields(workload="spec"),
    ("batch", "Job"): Fields(job="spec"),
    ("batch", "CronJob"): Fields(job="spec.jobTemplate.spec"),
}
_HOLDERS = {
    kind: fields
    for kind, fields in (_BUILT_IN | CUSTOM_KINDS).items()
    if fields.workload or fields.job
}
_HOOK_ANNOTATIONS = ("helm.sh/hook", "argocd.argoproj.io/hook")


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
    elif fields := _HOLDERS.get((manifest.group, manifest.kind)):
        for spec in nodes_at(root, fields.workload):
            if spec["template"]:
                yield PodTemplate(spec["template"], spec["selector"])
        for spec in nodes_at(root, fields.job):
            if spec["template"]:
                yield PodTemplate(spec["template"], is_job=True)


def hook_of(manifest: Manifest) -> str:
    """`test` or `hook` for an object that Helm or Argo CD makes anew for each run, else empty."""
    annotations = manifest.root["metadata"]["annotations"]
    if not annotations:
        return ""
    events = "".join(annotations[key].text for key in _HOOK_ANNOTATIONS)
    return "test" if re.search(r"\btest", events) else "hook" if events else ""


def controller_of(metadata: Node) -> Node | None:
    """The owner reference of the object's controller."""
    references = metadata["ownerReferences"].items
    return next((each for each in references if each["controller"].is_true), None)


def is_copy(manifest: Manifest) -> bool:
    """Whether a controller made the object from a template."""
    is_made = manifest.kind in ("Pod", "ReplicaSet", "Job", "PersistentVolumeClaim")
    return is_made and controller_of(manifest.root["metadata"]) is not None

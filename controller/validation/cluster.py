"""Feeding the linter from a cluster, with nothing but paged lists."""

import asyncio
import logging
from collections.abc import Sequence

from slicekit.controller.builtin.backends.spec import BACKENDS
from slicekit.controller.kinds import (
    CONFIG_MAP,
    CRD,
    ENDPOINT_SLICE,
    NAMESPACE,
    POD,
    SERVICE,
    Kind,
    Object,
)
from slicekit.controller.kube.client import Client, Target, connect
from slicekit.controller.kube.errors import ApiError
from slicekit.labels.identity import DEFAULT_PREFIX, manager_label
from slicekit.labels.lint.findings import Report
from slicekit.labels.lint.linter import Linter, as_source
from slicekit.labels.lint.policy import Policy
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import Source
from slicekit.labels.lint.rules.matching import Coverage

# Slices come before Services, so that one made meanwhile for a new Service is no orphan.
_KINDS = (
    ENDPOINT_SLICE,
    SERVICE,
    Kind("v1", "Endpoints", plural="endpoints"),
    CONFIG_MAP,
    POD,
    Kind("v1", "PersistentVolumeClaim"),
    NAMESPACE,
    Kind("apps/v1", "Deployment"),
    Kind("apps/v1", "StatefulSet"),
    Kind("apps/v1", "DaemonSet"),
    Kind("batch/v1", "CronJob"),
    Kind("batch/v1", "Job"),
    Kind("networking.k8s.io/v1", "Ingress"),
    Kind("networking.k8s.io/v1", "NetworkPolicy"),
    Kind("policy/v1", "PodDisruptionBudget"),
    CRD,
    *BACKENDS,
)
# A team that has not granted these, or has no such CRDs, still gets the other checks.
_OPTIONAL_KINDS = (
    Kind("argoproj.io/v1alpha1", "Rollout"),
    Kind("monitoring.coreos.com/v1", "ServiceMonitor"),
    Kind("monitoring.coreos.com/v1", "PodMonitor"),
)
_MADE_FROM_TEMPLATES = ("Pod", "Job", "PersistentVolumeClaim")


def lint_cluster(
    kubeconfig: str | None,
    context: str | None,
    namespaces: Sequence[str],
    policy: Policy,
    version: str | None,
) -> Report:
    async def run() -> Report:
        async with connect(Target(kubeconfig, context)) as client:
            return await _lint(client, list(dict.fromkeys(namespaces)), policy, version)

    # The server warns that Endpoints are deprecated, which says nothing about the user's objects.
    logging.getLogger("slicekit").setLevel(logging.ERROR)
    return asyncio.run(run())


async def _lint(
    client: Client, namespaces: list[str], policy: Policy, version: str | None
) -> Report:
    served = (await client.get("/version"))["gitVersion"]
    whole_kinds = {kind.name for kind in _KINDS}
    linter = Linter(policy, version or policy.kubernetes_version or served, is_live=True)
    for kind in (*_KINDS, *_OPTIONAL_KINDS):
        if namespaces and not kind.namespaced:
            whole_kinds.discard(kind.name)
            continue
        # ConfigMaps can be large, so only children are read unless the policy is about them all.
        wants_all = kind != CONFIG_MAP or kind.name in policy.required_labels
        selector = "" if wants_all else manager_label(DEFAULT_PREFIX)
        for namespace in namespaces or [""]:
            try:
                async for each in client.objects(kind, namespace, selector):
                    if _is_worth_checking(each):
                        linter.add(as_source(_trimmed(each)))
                    elif kind == POD and "deletionTimestamp" not in each["metadata"]:
                        linter.add_targets(as_source(_as_target(each)))
            except ApiError as error:
                if error.status in (0, 401):
                    raise
                if error.status == 403 and kind in _OPTIONAL_KINDS:
                    linter.notes.append(
                        f"Passed over {kind.resource}, for want of the right to list them."
                    )
                    break
                if error.status != 404:
                    whole_kinds.discard(kind.name)
                    fix = "grant the right to list them" if error.status == 403 else "try again"
                    failure = Unreadable(f"cannot list {kind.resource}: {error.message}", fix)
                    linter.add(Source("", has_lines=False, failure=failure))
    coverage = Coverage(frozenset(whole_kinds), frozenset(namespaces) or None)
    return linter.finish(coverage=coverage)


def _is_worth_checking(obj: Object) -> bool:
    """A mistake in a template is reported there, and not again for each copy."""
    metadata = obj["metadata"]
    is_copy = obj["kind"] in _MADE_FROM_TEMPLATES and any(
        each.get("controller") for each in metadata.get("ownerReferences") or ()
    )
    return not is_copy and (obj["kind"] == SERVICE.name or "deletionTimestamp" not in metadata)


def _trimmed(obj: Object) -> Object:
    obj["metadata"].pop("managedFields", None)
    if obj["kind"] == "CustomResourceDefinition":
        del obj["spec"]["versions"]
    return {key: value for key, value in obj.items() if key not in ("status", "data", "binaryData")}


def _as_target(pod: Object) -> Object:
    """Only what selectors and named ports look at, since a cluster has many Pods."""
    fields = ("name", "namespace", "labels", "ownerReferences")
    metadata = {key: pod["metadata"].get(key) for key in fields}
    containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]
    spec = {"containers": [{"ports": each.get("ports")} for each in containers]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

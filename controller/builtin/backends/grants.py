"""A namespace's consent to having its Pods published elsewhere: Gateway API's ReferenceGrants."""

from collections.abc import Iterator
from typing import Any

from slicekit.controller import Kind, NotReady, Object, Owner
from slicekit.controller.builtin.backends.member import revoked

GRANTS = tuple(
    Kind(f"gateway.networking.k8s.io/{version}", "ReferenceGrant", optional=True).only("spec")
    for version in ("v1", "v1beta1", "v1alpha2")
)
"""Releases of the Gateway API serve different versions. Any that is served counts."""


def granted_pods(backend: Owner[Any], namespace: str, cluster: str) -> frozenset[str] | None:
    """The names of the Pods that may be published, or None for all. Withdraws if none may."""
    try:
        grants = [g for k in GRANTS for g in backend.list(k, namespace=namespace, cluster=cluster)]
    except NotReady as error:  # A grant that cannot be seen could be revoked unseen.
        raise NotReady(error.reason, error.message, withdraw=True, despite_pause=True) from error
    names = [name for grant in grants for name in names_granted(grant, backend.namespace)]
    if not names:
        where = f"namespace {namespace}" + (f" of cluster {cluster}" if cluster else "")
        raise revoked(
            f"no ReferenceGrant in {where} lets a PodBackend (group slicekit.dev) "
            f"in {backend.namespace} refer to Pods"
        )
    return None if None in names else frozenset(filter(None, names))


def names_granted(grant: Object, namespace: str) -> Iterator[str | None]:
    """None stands for all Pods. Schemas vary, so what has any other form just grants nothing."""
    us = {"group": "slicekit.dev", "kind": "PodBackend", "namespace": namespace}
    if any(us.items() <= source.items() for source in _entries(grant, "from")):
        for target in _entries(grant, "to"):
            is_for_pods = (target.get("group"), target.get("kind")) == ("", "Pod")
            if is_for_pods and isinstance(name := target.get("name"), str | None):
                yield name


def _entries(grant: Object, field: str) -> list[Object]:
    spec = grant.get("spec")
    entries = spec.get(field) if isinstance(spec, dict) else None
    return [each for each in entries if isinstance(each, dict)] if isinstance(entries, list) else []

"""The CustomResourceDefinitions that controllers bring with them."""

from collections.abc import Iterable

from slicekit.controller.api.controller import Controller
from slicekit.controller.crd.resources import crd_of, kind_of
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object

# Deleting a CRD deletes its objects, and the garbage collector then deletes their children.
NEVER_PRUNED = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def crds(controllers: Iterable[Controller]) -> list[Object]:
    """One for each owner that is a class. A `Kind` is somebody else's to define."""
    found: dict[str, Object] = {}
    for owner in (each.owner for each in controllers if isinstance(each.owner, type)):
        name, crd = kind_of(owner).resource, crd_of(owner)
        crd["metadata"]["annotations"] = dict(NEVER_PRUNED)
        if found.setdefault(name, crd) != crd:
            raise SlicekitError(f"two classes define {name} differently; let controllers share one")
    return list(found.values())

"""The service account, with the roles and bindings that give it its rights."""

from collections.abc import Iterator

from slicekit.controller.install.installation import Installation
from slicekit.controller.install.rights import by_namespace, rights_of, rules
from slicekit.controller.kinds import Object

_GROUP = "rbac.authorization.k8s.io"


def rbac(install: Installation) -> Iterator[Object]:
    yield install.object("v1", "ServiceAccount", install.name, install.home)
    account = {"kind": "ServiceAccount", "name": install.name, "namespace": install.home}
    name = f"slicekit:{install.identity}"
    needed = [right for controller in install.controllers for right in rights_of(controller)]
    placed = by_namespace(
        [*needed, *install.extra_rights], watched=install.watched, home=install.home
    )
    for namespace, rights in placed.items():
        kind = "Role" if namespace else "ClusterRole"
        role = {"apiGroup": _GROUP, "kind": kind, "name": name}
        yield install.object(f"{_GROUP}/v1", kind, name, namespace, rules=rules(rights))
        yield install.object(
            f"{_GROUP}/v1", f"{kind}Binding", name, namespace, roleRef=role, subjects=[account]
        )

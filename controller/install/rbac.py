"""The service account, with the roles and bindings that give it its rights.

`get` on owners confirms that one still exists when a child vanishes, and on children it follows a
write that conflicted or went unanswered. `OwnerReferencesPermissionEnforcement` requires `update`
on the owners' `finalizers`. RBAC cannot express a label selector, names that only an owner knows, a
patch of one field, or `create` by name.
"""

from collections.abc import Iterable, Iterator

from slicekit.controller.api.controller import Controller
from slicekit.controller.builtin.backends.spec import BACKENDS
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.errors import SlicekitError
from slicekit.controller.install.installation import Installation
from slicekit.controller.install.remotes import remote_rights
from slicekit.controller.install.rights import Right, by_namespace, rights_of, rules
from slicekit.controller.kinds import Object

_GROUP = "rbac.authorization.k8s.io"


def rbac(install: Installation) -> Iterator[Object]:
    needed = [right for controller in install.controllers for right in rights_of(controller)]
    if install.is_per_node:
        needed = [right for right in needed if right.scope != "home"]  # It holds no Lease.
    objects = list(
        _account(install, install.name, install.identity, [*needed, *install.extra_rights])
    )
    yield from objects
    # Whoever installs with Roles alone may have no right to create a ClusterRole.
    if any(each["kind"] == "ClusterRole" for each in objects):
        yield from _view_role(install)


def view_rights(controllers: Iterable[Controller]) -> Iterator[Right]:
    """What Kubernetes' role `view` gains. A user's own kinds may hold secrets, so are left out."""
    for kind in {kind_of(each.owner) for each in controllers} & set(BACKENDS):
        for verb in ("get", "list", "watch"):
            yield Right("cluster", kind.group, kind.plural, verb)


def _view_role(install: Installation) -> Iterator[Object]:
    if granted := rules(view_rights(install.controllers)):
        name = f"slicekit:{install.identity}:view"
        role = install.object(f"{_GROUP}/v1", "ClusterRole", name, rules=granted)
        role["metadata"]["labels"][f"{_GROUP}/aggregate-to-view"] = "true"
        yield role


def remote_rbac(install: Installation, readers: Iterable[Controller]) -> Iterator[Object]:
    """For another cluster. Its names differ from those of an installation that may run there."""
    needed = [right for controller in readers for right in remote_rights(controller)]
    if not needed:
        raise SlicekitError("none of these controllers can read another cluster")
    return _account(install, f"{install.name}-reader", f"{install.identity}:reader", needed)


def _account(
    install: Installation, name: str, role_suffix: str, rights: Iterable[Right]
) -> Iterator[Object]:
    yield install.object("v1", "ServiceAccount", name, install.home)
    account = {"kind": "ServiceAccount", "name": name, "namespace": install.home}
    role_name = f"slicekit:{role_suffix}"
    placed = by_namespace(rights, watched=install.watched, home=install.home)
    for namespace, granted in placed.items():
        kind = "Role" if namespace else "ClusterRole"
        role = {"apiGroup": _GROUP, "kind": kind, "name": role_name}
        binding = {"roleRef": role, "subjects": [account]}
        yield install.object(f"{_GROUP}/v1", kind, role_name, namespace, rules=rules(granted))
        yield install.object(f"{_GROUP}/v1", f"{kind}Binding", role_name, namespace, **binding)

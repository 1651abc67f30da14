"""One installation: some controllers, and the choices that their manifests depend on."""

from importlib.metadata import version

import attrs

from slicekit.controller.api.controller import Controller, check_per_node
from slicekit.controller.install.extras import SecretMount, check_distinct
from slicekit.controller.install.rights import Right
from slicekit.controller.kinds import Object
from slicekit.controller.runtime.candidacy import IDENTITY_LABEL

DEFAULT_NAMESPACE = "slicekit"
# A reserved host keeps the default from ever pulling a stranger's.
PLACEHOLDER_IMAGE = f"registry.example.com/slicekit:{version('slicekit')}"
_NODE_VARIABLE = {
    "name": "SLICEKIT_NODE",
    "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}},
}


@attrs.frozen(kw_only=True)
class Installation:
    controllers: tuple[Controller, ...]
    arguments: tuple[str, ...]
    """Those of `slicekit run` that choose and shape the controllers."""
    ranges: tuple[str, ...] = ()
    """Those of `--allow-cidr`."""
    watched: tuple[str, ...] = ()
    """Namespaces. Empty means all."""
    home: str = DEFAULT_NAMESPACE
    """The namespace of the Pods."""
    image: str = PLACEHOLDER_IMAGE
    is_per_node: bool = False
    """Whether a process on each Node serves that Node, with no election."""
    extra_rights: tuple[Right, ...] = ()
    variables: tuple[Object, ...] = ()
    mounts: tuple[SecretMount, ...] = ()

    def __attrs_post_init__(self) -> None:
        if self.is_per_node:
            check_per_node(self.controllers)
        check_distinct("variable", (each["name"] for each in self.environment))
        check_distinct("folder", (each.path for each in self.mounts))

    @property
    def environment(self) -> tuple[Object, ...]:
        """The container's `env`."""
        return (_NODE_VARIABLE, *self.variables) if self.is_per_node else self.variables

    @property
    def identity(self) -> str:
        """The one that the objects are named after."""
        return self.controllers[0].identity

    @property
    def name(self) -> str:
        return name_for(self.identity)

    @property
    def user(self) -> str:
        """Who the Pods are to the API server."""
        return f"system:serviceaccount:{self.home}:{self.name}"

    @property
    def labels(self) -> dict[str, str]:
        return labels_for(self.identity)

    def object(
        self, api_version: str, kind: str, name: str, namespace: str = "", **body: object
    ) -> Object:
        place = {"namespace": namespace} if namespace else {}
        metadata = {"name": name, **place, "labels": self.labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def name_for(identity: str) -> str:
    """Of the Deployment and the objects beside it. Pod names should hold no dots."""
    return identity.replace(".", "-")


def labels_for(identity: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "slicekit", IDENTITY_LABEL: identity}

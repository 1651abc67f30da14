"""The PodBackend kind."""

from typing import Annotated

from slicekit.controller import Schema, Selector
from slicekit.controller.builtin.backends.spec import Backend, backend_resource

_NETWORK = "^([a-z0-9][-a-z0-9]*/)?[A-Za-z0-9][-A-Za-z0-9_.]*$"


@backend_resource(short_names=["pbe"])
class PodBackend(Backend):
    """Publishes the Pods that a label selector chooses as the endpoints of a Service."""

    selector: Selector
    """The Pods to publish. An empty selector chooses all in the namespace."""
    namespace: Annotated[str, Schema(format="dns-label")] | None = None
    """Where the Pods are, if not here. A ReferenceGrant in that namespace must allow it."""
    network: Annotated[str, Schema(pattern=_NETWORK, max_length=317)] | None = None
    """Publish each Pod's addresses on this Multus network, given as name or namespace/name.
    They must be inside the controller's --allow-cidr.
    """
    cluster: Annotated[str, Schema(format="dns-name")] | None = None
    """The cluster that the Pods are in, if not this one, by its name in the controller's --remote.
    Their addresses must be inside --allow-cidr.
    """
    stale_after_seconds: Annotated[int, Schema(minimum=1, maximum=86400)] | None = None
    """How long that cluster may be unreachable before its endpoints go. By default
    they stay, but without a probe they yield to any healthy address after 60 s.
    """

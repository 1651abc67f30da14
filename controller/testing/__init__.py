"""Testing controllers: on a real control plane on this machine, or with no server at all."""

from typing import TYPE_CHECKING

from slicekit.controller.errors import SlicekitError
from slicekit.controller.localcluster.admin import Admin, Refused
from slicekit.controller.localcluster.manifests import node, pod, pod_status, resource, service
from slicekit.controller.localcluster.plane import ControlPlane

__all__ = [
    "Admin",
    "ControlPlane",
    "Offline",
    "Refused",
    "Running",
    "SlicekitError",
    "Written",
    "node",
    "offline",
    "pod",
    "pod_status",
    "resource",
    "running",
    "service",
    "settle",
]

if TYPE_CHECKING:
    from slicekit.controller.testing.settling import Running, running, settle
    from slicekit.controller.testing.without_server import Offline, offline
    from slicekit.controller.writing.requests import Written
else:

    def __getattr__(name):
        """Loads the engine on first use, since every pytest run imports this package."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from slicekit.controller.testing import settling, without_server

        return getattr(settling, name, None) or getattr(without_server, name)

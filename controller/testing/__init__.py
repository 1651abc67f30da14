"""A real control plane on this machine, for tests, demos and benchmarks."""

from typing import TYPE_CHECKING

from slicekit.controller.errors import SlicekitError
from slicekit.controller.localcluster.admin import Admin, Refused
from slicekit.controller.localcluster.manifests import node, pod, pod_status, service
from slicekit.controller.localcluster.plane import ControlPlane

__all__ = [
    "Admin",
    "ControlPlane",
    "Refused",
    "Running",
    "SlicekitError",
    "Written",
    "node",
    "pod",
    "pod_status",
    "running",
    "service",
    "settle",
]

if TYPE_CHECKING:
    from slicekit.controller.testing.settling import Running, running, settle
    from slicekit.controller.writing.requests import Written
else:

    def __getattr__(name):
        """Loads the engine on first use, since every pytest run imports this package."""
        if name not in ("Running", "Written", "running", "settle"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from slicekit.controller.testing import settling

        return getattr(settling, name)

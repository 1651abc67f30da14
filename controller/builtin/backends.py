"""What the two backends share: they publish endpoints for a Service that has no selector."""

from typing import Annotated, Any

import attrs

from slicekit.controller import SERVICE, Column, Kind, NotReady, Object, Owner, Schema, Template
from slicekit.controller.builtin.service_spec import headless_label
from slicekit.labels.identity import DEFAULT_IDENTITY

API_VERSION = "slicekit.dev/v1alpha1"
BACKENDS = (Kind(API_VERSION, "PodBackend"), Kind(API_VERSION, "ExternalBackend"))
SERVICES = SERVICE.only("spec")

_PROXY_LABEL = "service.kubernetes.io/service-proxy-name"


@attrs.frozen(kw_only=True)
class Backend:
    service_name: Annotated[str, Schema(format="dns-label"), Column("Service")]
    """The Service to publish endpoints for. It is in this namespace, and has no selector."""
    controller_name: Annotated[
        str, Schema(format="dns-name", max_length=63), Column("Controller", wide=True)
    ] = DEFAULT_IDENTITY
    """The identity of the controller that serves this object."""


def service_of(backend: Owner[Any]) -> Object:
    """Withdraws the endpoints unless the Service is one that a backend may fill."""
    name = backend.spec.service_name
    service = backend.get(SERVICES, name)
    if service is None:
        reason, problem = "ServiceNotFound", f"does not exist in namespace {backend.namespace}"
    elif service["spec"].get("type") == "ExternalName":
        reason, problem = "ServiceIsExternalName", "is of type ExternalName, which has no endpoints"
    elif service["spec"].get("selector"):
        reason, problem = "ServiceHasSelector", "has a selector; remove it to use this backend"
    else:
        return service
    raise NotReady(reason, f"Service {name} {problem}", withdraw=True)


def template(backend: Owner[Any]) -> Template:
    """Slices carry the two labels by which a proxy tells that a Service is not its business."""
    service = service_of(backend)
    labels = {k: v for k, v in service["metadata"].get("labels", {}).items() if k == _PROXY_LABEL}
    return Template(name=backend.spec.service_name, labels=labels | headless_label(service["spec"]))

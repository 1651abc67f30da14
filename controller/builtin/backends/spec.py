"""What the specs and statuses of the two backend kinds have in common."""

import enum
from functools import partial
from typing import Annotated

import attrs

from slicekit.controller import Column, Kind, Rule, Schema, custom_resource
from slicekit.controller.builtin.backends.probes.spec import CheckedProbe
from slicekit.labels.identity import DEFAULT_IDENTITY

API_VERSION = "slicekit.dev/v1alpha1"
POD_BACKEND = Kind(API_VERSION, "PodBackend")
EXTERNAL_BACKEND = Kind(API_VERSION, "ExternalBackend")
BACKENDS = (POD_BACKEND, EXTERNAL_BACKEND)
CONTROLLER_NAMES = {POD_BACKEND: "pod-backends", EXTERNAL_BACKEND: "external-backends"}

MOST_ADDRESSES_LISTED = 100
MOST_ACTIVE_LISTED = 16

_NAME = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_PART = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_KEY = f"^({_PART}([.]{_PART})*/)?{_NAME}$"
# Proxies and controllers tell by these whose a slice is, and whether to use it.
_RESERVED = "^(((service|endpointslice|multicluster)[.])?kubernetes[.]io|slicekit[.]dev)/"

LabelValue = Annotated[str, Schema(pattern=f"^({_NAME})?$", max_length=63)]


@attrs.frozen(kw_only=True)
class Backend:
    service_name: Annotated[str, Schema(format="dns-label"), Column("Service")]
    """The Service to publish endpoints for. It is in this namespace, and has no selector."""
    controller_name: Annotated[
        str, Schema(format="dns-name", max_length=63), Column("Controller", wide=True)
    ] = DEFAULT_IDENTITY
    """The identity of the controller that serves this object."""
    priority: Annotated[
        int, Schema(minimum=0, maximum=2**31 - 1), Column("Priority", wide=True)
    ] = 0
    """Among the Service's backends, traffic goes to the lowest number with a healthy address."""
    failback_seconds: Annotated[int, Schema(minimum=0, maximum=86400)] = 0
    """How long this backend must be healthy before it takes traffic back from a higher number."""
    min_healthy: Annotated[int, Schema(minimum=1, maximum=100_000)] = 1
    """With fewer healthy addresses than this, the next priority gets traffic too."""
    probe: CheckedProbe | None = None
    """A health check for each address."""
    slice_labels: Annotated[
        dict[str, LabelValue],
        Schema(max_length=32),
        Rule(f"self.all(key, key.matches('{_KEY}'))", "every key must be a legal label key"),
        Rule(
            f"self.all(key, !key.matches('{_RESERVED}'))",
            "a key has a prefix that Kubernetes or slicekit reserves on slices",
        ),
    ] = attrs.Factory(dict)
    """Labels to put on this backend's EndpointSlices."""


class Role(enum.Enum):
    ACTIVE = "Active"
    FAILING_OPEN = "FailingOpen"
    STANDBY = "Standby"
    DOWN = "Down"


@attrs.frozen(kw_only=True)
class AddressStatus:
    address: str
    port: int | None = None
    """Its port, if it has just one."""
    pod: str | None = None
    """The name of its Pod."""
    state: str
    """How the slices store it: Ready, Draining, Unready or Absent."""
    reason: str
    """Why, in one word."""
    message: str | None = None
    """What its probe or a guard has said."""
    since: str
    """When it got this reason, in RFC 3339."""


@attrs.frozen(kw_only=True)
class BackendStatus:
    role: Annotated[Role, Column("Role")] = Role.DOWN
    """Active: it has traffic. Standby: it is healthy, and another backend has the traffic.
    FailingOpen: it has traffic, as the Service has no healthy address. Down: it has neither.
    """
    active_backends: tuple[str, ...] = ()
    """The backends that have the Service's traffic, each as Kind/name. At most 16."""
    service_backends: int | None = None
    """How many backends the Service has."""
    addresses: Annotated[str, Column("Addresses")] = "0/0"
    """readyAddresses/totalAddresses."""
    ready_addresses: int = 0
    """How many addresses take traffic."""
    healthy_addresses: int = 0
    """How many addresses are fit to take traffic, whether or not they do."""
    total_addresses: int = 0
    """How many addresses there are."""
    address_reasons: dict[str, int] | None = None
    """How many addresses have each reason."""
    address_states: tuple[AddressStatus, ...] = ()
    """Up to 100 of the addresses whose reason is not Healthy."""
    granted_by: str | None = None
    """The cluster and namespace whose ReferenceGrant allows these Pods."""


backend_resource = partial(
    custom_resource,
    API_VERSION,
    categories=["slicekit"],
    status=BackendStatus,
    waiting_message="no controller has served this backend yet; check that slicekit runs, with "
    "spec.controllerName as its --identity",
)

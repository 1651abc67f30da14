"""The ExternalBackend kind."""

from typing import Annotated, Literal

import attrs

from slicekit.controller import Rule, Schema
from slicekit.controller.builtin.backends.probes.spec import HostName, Port
from slicekit.controller.builtin.backends.spec import Backend, LabelValue, backend_resource

_OCTET = "(25[0-5]|(2[0-4]|1[0-9]|[1-9]?)[0-9])"
_IPV4 = f"({_OCTET}[.]){{3}}{_OCTET}"
_HEX = "[0-9a-f]{1,4}"
_FULL_IPV6 = f"({_HEX}:){{6}}({_HEX}:{_HEX}|{_IPV4})"
_SHORT_IPV6 = f"({_HEX}(:{_HEX})*)?::(({_HEX}:)*({_HEX}|{_IPV4}))?"
_EIGHT_GROUPS = "([^:]+:+){6}[^:]+(:+[^:]|[.])"

# Schema(format="ip") would answer a host name with a page of errors, and CEL's isIP() is newer
# than the oldest Kubernetes that is supported.
_Address = Annotated[
    str,
    Schema(max_length=200),  # Room for a host name, within the cost that the rule may have.
    Rule(
        f"self.matches('(?i)^({_IPV4}|{_FULL_IPV6}|{_SHORT_IPV6})$')"
        f" && !(self.contains('::') && self.matches('{_EIGHT_GROUPS}'))",
        "not an IP address; a host name goes in dnsNames",
    ),
    Rule(
        "!self.matches('^(0[.]|127[.]|169[.]254[.]|(?i:fe[89ab].:)|::1?$)')",
        "loopback, link-local and unspecified addresses are never allowed",
    ),
]
_DnsName = Annotated[HostName, Rule("!self.matches('^[0-9.]+$')", "an IP goes in addresses")]
_PortName = Annotated[str, Schema(max_length=63)]
_Zone = Annotated[LabelValue, Schema(min_length=1)]


@attrs.frozen(kw_only=True)
class PortOverride:
    name: _PortName = ""
    """The name of one of the Service's ports. Leave it out for a port that has none."""
    port: Port
    """The port that the addresses listen on."""
    protocol: Literal["TCP", "UDP", "SCTP"] | None = None
    """Only for a Service that has no ports. Default: TCP."""
    app_protocol: Annotated[str, Schema(min_length=1, max_length=317)] | None = None
    """Only for a Service that has no ports."""


@attrs.frozen(kw_only=True)
class Endpoint:
    address: _Address
    """An IPv4 or IPv6 address inside the controller's --allow-cidr."""
    zone: _Zone | None = None
    """The zone that it is in. Default: the backend's."""
    hostname: Annotated[str, Schema(format="dns-label")] | None = None
    """Its name in the DNS of a headless Service."""
    node_name: Annotated[str, Schema(format="dns-name")] | None = None
    """The Node that it is on, for a Local traffic policy."""
    ready: bool = True
    """If false, it is published as not ready, and is not probed."""


@attrs.frozen(kw_only=True)
class SrvName:
    name: _DnsName
    """The full name of the SRV records, such as _sql._tcp.db.example.com."""
    port_name: _PortName | None = None
    """The Service's port that the records' ports stand for. Default: its first."""


@backend_resource(short_names=["ebe"])
class ExternalBackend(Backend):
    """Publishes addresses outside the cluster as the endpoints of a Service."""

    addresses: Annotated[tuple[_Address, ...], Schema(max_length=1000)] = ()
    """IPv4 and IPv6 addresses. They must be inside the controller's --allow-cidr."""
    endpoints: Annotated[tuple[Endpoint, ...], Schema(max_length=1000)] = ()
    """Addresses that have a zone, a hostname, a Node or a readiness of their own."""
    dns_names: Annotated[tuple[_DnsName, ...], Schema(max_length=20)] = ()
    """Full names whose A and AAAA records are published, and looked up again as they expire."""
    srv_names: Annotated[tuple[SrvName, ...], Schema(max_length=10)] = ()
    """Names whose SRV records give addresses, each with a port and a priority."""
    zone: _Zone | None = None
    """The zone that the addresses are in, for the Service's trafficDistribution."""
    ports: Annotated[
        tuple[PortOverride, ...],
        Schema(max_length=100),
        Rule("self.all(a, self.exists_one(b, a.name == b.name))", "port names must be unique"),
    ] = ()
    """Port numbers to use in place of the Service's target ports. For a headless Service without
    ports, the ports to publish.
    """
    publish_ahead: bool | None = None
    """Publish while the Service is an ExternalName, so that changing its type leaves no gap."""
    drain_seconds: Annotated[int, Schema(minimum=0, maximum=3600)] = 0
    """How long an address that has been removed stays published as terminating."""

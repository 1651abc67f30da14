"""Which addresses a tenant may steer traffic and probes to (CVE-2021-25740)."""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import attrs

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_NEVER = {
    ip_network(network): what
    for what, networks in {
        "loopback": ("127.0.0.0/8", "::1"),
        "link-local": ("169.254.0.0/16", "fe80::/10"),
        "unspecified": ("0.0.0.0/8", "::"),
        "multicast or broadcast": ("224.0.0.0/4", "255.255.255.255", "ff00::/8"),
        # Those that are not link-local: AWS, Google Cloud, Azure and Alibaba Cloud.
        "a cloud's metadata service": (
            "fd00:ec2::/32",
            "fd20:ce::254",
            "168.63.129.16",
            "100.100.100.200",
        ),
    }.items()
    for network in networks
}
# NAT64, stateless translation, and the old IPv4-compatible form.
_ENDS_IN_IPV4 = tuple(map(IPv6Network, ("64:ff9b::/96", "::ffff:0:0:0/96", "::/96")))
# Where the IPv4 address stands in one of these is each site's choice.
_LOCAL_NAT64 = IPv6Network("64:ff9b:1::/48")


def parse_address(text: str) -> Address:
    """The address as it would be published. Raises ValueError."""
    address = ip_address(text)
    if isinstance(address, IPv4Address):
        return address
    if address.scope_id:
        raise ValueError(f"{text!r} has a scope")
    return address.ipv4_mapped or address


@attrs.frozen
class Allowlist:
    """The ranges of `--allow-cidr`."""

    networks: tuple[Network, ...] = ()

    def refusal(self, address: Address) -> str | None:
        """A phrase that completes "the address ...", or None if it may be used."""
        for network, what in _NEVER.items():
            if address in network:
                return f"is {what}, which is never allowed"
        if not self.networks:
            return "is not allowed: the controller runs without --allow-cidr, which allows none"
        holders = [network for network in self.networks if address in network]
        if not holders:
            return "is outside the controller's --allow-cidr"
        if address in _LOCAL_NAT64 and all(n.prefixlen < _LOCAL_NAT64.prefixlen for n in holders):
            return f"leads to IPv4, and needs an --allow-cidr within {_LOCAL_NAT64}"
        for inner in _embedded(address):
            if refusal := self.refusal(inner):
                return f"leads to {inner}, which {refusal}"
        return None

    def allows(self, text: str) -> bool:
        try:
            return self.refusal(parse_address(text)) is None
        except ValueError:
            return False


ANY_RANGE = Allowlist((ip_network("0.0.0.0/0"), ip_network("::/0")))
"""Refuses only what is never allowed."""


def _embedded(address: Address) -> tuple[IPv4Address, ...]:
    """The IPv4 addresses that a gateway would send this one's packets on to."""
    if isinstance(address, IPv4Address):
        return ()
    if any(address in network for network in _ENDS_IN_IPV4):
        return (IPv4Address(address.packed[-4:]),)
    return (address.sixtofour,) if address.sixtofour else address.teredo or ()

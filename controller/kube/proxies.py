"""Which proxy leads to the server, by the rules of Go and client-go. No I/O."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress

import attrs
from yarl import URL

from slicekit.controller.errors import SlicekitError

_SCHEMES = ("http", "https", "socks5", "socks5h")


@attrs.frozen
class Proxy:
    url: URL = attrs.field(repr=False)
    source: str
    """The field or variable that names it."""

    @property
    def is_socks(self) -> bool:
        return self.url.scheme.startswith("socks")


def proxy_for(server: URL, proxy_url: str, variables: Mapping[str, str]) -> Proxy | None:
    """`proxy_url` is the kubeconfig's, to which NO_PROXY does not apply."""
    if proxy_url:
        return _parse(proxy_url, "the kubeconfig's `proxy-url`")
    name, value = _variable(f"{server.scheme}_proxy", variables)
    exceptions = _variable("no_proxy", variables)[1].lower().split(",")
    if (
        not value
        or is_loopback(server)
        or any(_covers(each.strip(), server) for each in exceptions)
    ):
        return None
    return _parse(value if "://" in value else f"http://{value}", name)


def is_loopback(server: URL) -> bool:
    address = _address(server.raw_host or "")
    return address.is_loopback if address else server.raw_host == "localhost"


def _variable(name: str, variables: Mapping[str, str]) -> tuple[str, str]:
    """The spelling in upper case wins, where Python's own libraries prefer the other."""
    name = name.upper() if variables.get(name.upper()) else name
    return name, variables.get(name, "")


def _parse(text: str, source: str) -> Proxy:
    with suppress(ValueError):
        url = URL(text)
        if url.scheme in _SCHEMES and url.host:
            return Proxy(url, source)
    # The text is not quoted, as it may hold a password.
    raise SlicekitError(f"{source} is not a valid URL that starts with http, https or socks5")


def _covers(exception: str, server: URL) -> bool:
    """Whether one entry of NO_PROXY is about this server. Names are never resolved."""
    host = server.raw_host or ""
    if exception == "*":
        return True
    if exception.count(":") == 1 or "]:" in exception:
        exception, _, port = exception.rpartition(":")
        if port and port != str(server.port):
            return False
    if address := _address(host):
        with suppress(ValueError):
            return address in ipaddress.ip_network(exception.strip("[]"), strict=False)
        return False
    if exception.startswith((".", "*.")):
        return host.endswith(exception.removeprefix("*"))
    return bool(exception) and f".{host}".endswith(f".{exception}")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None

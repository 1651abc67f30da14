"""The value of `--nameserver`. It is apart from the resolver so that parsing loads no dnspython."""

from ipaddress import ip_address
from typing import NamedTuple, Self
from urllib.parse import urlsplit


class Nameserver(NamedTuple):
    address: str
    port: int = 53

    @classmethod
    def parse(cls, text: str) -> Self:
        """From `10.0.0.2`, `10.0.0.2:5353`, `fd00::2` or `[fd00::2]:5353`."""
        is_bare_ipv6 = text.count(":") > 1 and "[" not in text
        try:
            url = urlsplit(f"//[{text}]" if is_bare_ipv6 else f"//{text}")
            if url.port != 0 and not (url.path or url.username):
                return cls(str(ip_address(url.hostname or "")), url.port or 53)
        except ValueError:
            pass
        raise ValueError(f"{text!r} is not an IP address, with or without a port")

    def __str__(self) -> str:
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"{host}:{self.port}"

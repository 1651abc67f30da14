"""A Pod's addresses on a secondary network, from the annotation that Multus writes."""

import msgspec

from slicekit.controller import Object
from slicekit.controller.builtin.backends.allowlist import Address, parse_address

NETWORK_STATUS = "k8s.v1.cni.cncf.io/network-status"
MAX_ADDRESSES = 16


class _Attachment(msgspec.Struct):
    name: str = ""
    ips: list[str] | None = None


def network_addresses(pod: Object, network: str) -> list[Address]:
    """Empty for a Pod that is not on the network. Raises ValueError for a bad annotation."""
    metadata = pod["metadata"]
    text = metadata.get("annotations", {}).get(NETWORK_STATUS) or "[]"
    try:
        attachments = msgspec.json.decode(text, type=list[_Attachment])
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"its {NETWORK_STATUS} annotation cannot be read: {error}") from error
    names = (network, f"{metadata['namespace']}/{network}")
    texts = [ip for each in attachments if each.name in names for ip in each.ips or ()]
    if len(texts) > MAX_ADDRESSES:
        raise ValueError(f"it has {len(texts)} addresses on {network}, more than {MAX_ADDRESSES}")
    try:
        return list(map(parse_address, texts))
    except ValueError as error:
        raise ValueError(f"one of its ips on {network} is not an IP address") from error

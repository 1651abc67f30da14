"""Leases: reading and writing them, and the records of taking and giving up one."""

from datetime import UTC, datetime

import orjson

from slicekit.controller.kinds import Kind, Object, key_of, split_key
from slicekit.controller.kube.client import TIMEOUT, Client
from slicekit.controller.kube.errors import ApiError

LEASE = Kind("coordination.k8s.io/v1", "Lease")


def holder_of(lease: Object | None) -> str:
    """Empty if there is none."""
    return str((lease or {}).get("spec", {}).get("holderIdentity") or "")


def duration_of(lease: Object) -> int:
    return int(lease["spec"].get("leaseDurationSeconds") or 0)


def held(lease: Object, holder: str, duration: int) -> Object:
    """`lease`, taken or renewed by `holder`."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")  # The server wants six digits.
    spec = {**lease.get("spec", {}), "renewTime": now, "leaseDurationSeconds": duration}
    if holder_of(lease) != holder:
        transitions = spec.get("leaseTransitions", -1) + 1
        spec.update(holderIdentity=holder, acquireTime=now, leaseTransitions=transitions)
    return {**lease, "spec": spec}


def shortened(lease: Object, duration: int) -> Object:
    return {**lease, "spec": {**lease["spec"], "leaseDurationSeconds": duration}}


def released(lease: Object) -> Object:
    return {**lease, "spec": {**lease["spec"], "holderIdentity": ""}}


async def read_lease(client: Client, key: str, timeout: float = TIMEOUT) -> Object | None:
    try:
        reply = await client.request("GET", LEASE.path(*split_key(key)), timeout=timeout)
    except ApiError as error:
        if error.status == 404:
            return None
        raise
    lease: Object = orjson.loads(reply)
    return lease


async def write_lease(client: Client, lease: Object, timeout: float) -> Object:
    """Returns it as stored. Raises ApiError with status 409 if it has changed since it was read."""
    namespace, name = split_key(key_of(lease))
    if "resourceVersion" in lease["metadata"]:
        reply = await client.request("PUT", LEASE.path(namespace, name), lease, timeout=timeout)
    else:
        reply = await client.request("POST", LEASE.path(namespace), lease, timeout=timeout)
    stored: Object = orjson.loads(reply)
    return stored

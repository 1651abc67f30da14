"""What the Leases of an identity say about whether it runs.

The holder's clock may differ from ours, so a Lease counts as expired only after we have also
watched it for a while and seen no renewal.
"""

import asyncio
import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

import attrs

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object, key_of, object_key
from slicekit.controller.kube.client import Client
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.kube.lease import LEASE, duration_of, holder_of, read_lease
from slicekit.controller.runtime.candidacy import IDENTITY_LABEL, Scope

_POLL_SECONDS = 0.5
_LONGEST_LOOK_SECONDS = 5


@attrs.frozen
class Leadership:
    """One Lease."""

    key: str
    state: Literal["held", "expired", "released"]
    holder: str
    renewed: str | None
    scope: Scope


async def list_leases(client: Client, namespace: str | None, identity: str = "") -> list[Object]:
    """Those of one identity or of all, in one namespace or in all."""
    selector = f"{IDENTITY_LABEL}={identity}" if identity else IDENTITY_LABEL
    return [each async for each in client.objects(LEASE, namespace or "", selector)]


def identity_of(lease: Object) -> str:
    return str(lease["metadata"]["labels"][IDENTITY_LABEL])


async def leadership(client: Client, lease: Object) -> Leadership:
    if holder_of(lease) and _seconds_left(lease) <= 0:
        seconds = min(duration_of(lease) / 3, _LONGEST_LOOK_SECONDS)
        is_held = await _is_renewed_within(client, lease, seconds)
    else:
        is_held = bool(holder_of(lease))
    return Leadership(
        key_of(lease),
        "held" if is_held else "expired" if holder_of(lease) else "released",
        holder_of(lease),
        lease["spec"].get("renewTime"),
        Scope.of(lease),
    )


async def wait_until_stopped(
    client: Client, identity: str, namespaces: Sequence[str], lease_namespace: str | None
) -> None:
    """Raises SlicekitError if an installation of `identity` leads in any of `namespaces`.

    A leader that was killed, or lost its rights first, could not release its Lease. Then this waits
    for the Lease to expire.
    """
    for lease in await _leases_of(client, identity, lease_namespace):
        if holder_of(lease) and Scope.of(lease).overlaps(Scope(frozenset(namespaces))):
            duration = duration_of(lease)
            seconds = min(max(_seconds_left(lease), duration / 3), duration)
            if await _is_renewed_within(client, lease, seconds):
                raise SlicekitError(
                    f"{identity} is running: {holder_of(lease)} holds the Lease {key_of(lease)}; "
                    "stop all its replicas first"
                )


async def _leases_of(client: Client, identity: str, namespace: str | None) -> list[Object]:
    try:
        leases = await list_leases(client, namespace, identity)
    except ApiError as error:
        if error.status != 403:
            raise
        raise SlicekitError(
            f"cannot tell whether {identity} is running: {error.message}; "
            "grant that right, or say where its Lease is with --lease-namespace"
        ) from error
    key = object_key(namespace or client.credentials.namespace, identity)
    if key not in map(key_of, leases) and (unlabelled := await read_lease(client, key)):
        leases.append(unlabelled)
    return leases


def _seconds_left(lease: Object) -> float:
    """By our clock."""
    if not (renewed := lease["spec"].get("renewTime")):
        return 0
    age = datetime.now(UTC) - datetime.fromisoformat(renewed)
    return duration_of(lease) - age.total_seconds()


async def _is_renewed_within(client: Client, lease: Object, seconds: float) -> bool:
    """A live holder renews twice in a third of the Lease's duration."""
    for _ in range(math.ceil(seconds / _POLL_SECONDS)):
        await asyncio.sleep(_POLL_SECONDS)
        later = await read_lease(client, key_of(lease))
        if later is None or later["spec"] != lease["spec"]:
            return bool(holder_of(later))
    return False

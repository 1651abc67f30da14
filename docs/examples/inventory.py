import os
from collections.abc import AsyncIterator

import aiohttp

import slicekit.controller as sk


@sk.custom_resource("example.com/v1")
class Fleet:
    """The machines that have one role, published for the Service of the same name."""

    role: str
    port: int = 80


async def machines(fleet: sk.Owner[Fleet]) -> AsyncIterator[sk.Item]:
    url, query = os.environ["INVENTORY_URL"], {"role": fleet.spec.role}
    async with aiohttp.request("GET", url, params=query, raise_for_status=True) as response:
        for each in await response.json():
            yield sk.endpoint(each["ip"], ports={"http": fleet.spec.port}, ready=each["up"])


children, source = sk.EndpointSlices(), sk.Polled(machines)
controller = sk.Controller("fleet.example.com", owner=Fleet, children=children, source=source)

"""The instances that are registered in etcd under a prefix, as Services and their slices."""

import json
import os
from base64 import b64decode
from collections.abc import AsyncIterator, Iterator

from etcd_client import connect

import slicekit.controller as sk

services = sk.Objects(sk.SERVICE)


@sk.custom_resource("example.com/v1")
class Catalog:
    prefix: str


def items(value: bytes) -> Iterator[sk.Item]:
    instance = json.loads(value)
    name, ports = instance["service"], {"http": instance["port"]}
    yield sk.endpoint(instance["ip"], ports=ports, ready=instance["up"], service=name)
    yield services.item(name, {"spec": {"ports": [{"name": "http", "port": 80}]}})


async def changes(catalog: sk.Owner[Catalog]) -> AsyncIterator[sk.Snapshot | sk.Put | sk.Remove]:
    if not (secret := catalog.get(sk.SECRET, "etcd")):
        raise sk.NotReady("NoSecret", "create the Secret etcd, with a username and a password")
    user, password = (b64decode(secret["data"][key]).decode() for key in ("username", "password"))
    async with connect(os.environ["ETCD_URL"], user, password, catalog.spec.prefix) as etcd:
        yield sk.Snapshot({key: items(value) for key, value in await etcd.all()})
        async for key, value in etcd.watch():
            yield sk.Remove(key) if value is None else sk.Put(key, items(value))


children, reads = [sk.EndpointSlices(), services], [sk.SECRET.by_name("etcd")]
source = sk.Streamed(changes, max_drop=sk.DropLimit(0.5, floor=10))
controller = sk.Controller(
    "catalog.example.com", owner=Catalog, children=children, source=source, reads=reads
)

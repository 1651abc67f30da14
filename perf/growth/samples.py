"""A Pod, a Service and a Node as a real API server sent them, with blanks to fill in.

`python -m perf.growth.samples` records them again.
"""

import hashlib
from pathlib import Path

import orjson
import uvloop

from perf import objects
from perf.objects import NAMESPACE
from perf.race.cluster import Cluster
from slicekit.controller import NODE, POD, SERVICE
from slicekit.controller.kube.client import Target, connect

_FILE = Path(__file__).with_name("samples.jsonl")


class Samples:
    def __init__(self, *, services: int, nodes: int) -> None:
        self._services = services
        self._nodes = nodes
        self._pod, self._unready_pod, self._service, self._node = _FILE.read_bytes().splitlines()

    def pod(self, number: int, *, ready: bool = True) -> bytes:
        return (self._pod if ready else self._unready_pod) % {
            b"uid": _uid(number),
            b"number": number,
            b"app": number % self._services,
            b"node": number % self._nodes,
            b"address": objects.pod_address(number).encode(),
        }

    def service(self, number: int) -> bytes:
        return self._service % {b"uid": _uid(number), b"app": number}

    def node(self, number: int) -> bytes:
        return self._node % {b"uid": _uid(number), b"node": number}


def _uid(number: int) -> bytes:
    """As hard to compress as a real one."""
    return hashlib.blake2s(b"%d" % number, digest_size=18).hexdigest().encode()


def _with_blanks(reply: bytes) -> bytes:
    uid = orjson.loads(reply)["metadata"]["uid"]
    for text, blank in {
        uid: "%(uid)b",
        "-000000": "-%(number)06d",
        "web-0": "web-%(app)d",
        "node-0": "node-%(node)d",
        objects.pod_address(0): "%(address)b",
    }.items():
        reply = reply.replace(text.encode(), blank.encode())
    return reply


async def _record(kubeconfig: Path) -> bytes:
    async with connect(Target(str(kubeconfig))) as client:
        cluster = Cluster(client, services=1, pods=range(1), nodes=1)
        await cluster.prepare()
        await cluster.start_pods()
        pod = POD.path(NAMESPACE, cluster.name(0))
        replies = [await client.request("GET", pod)]
        await cluster.set_ready(0, False)
        for path in (pod, SERVICE.path(NAMESPACE, "web-0"), NODE.path(name="node-0")):
            replies.append(await client.request("GET", path))
    return b"".join(map(_with_blanks, replies))


if __name__ == "__main__":
    from slicekit.controller.testing import ControlPlane

    with ControlPlane() as plane:
        _FILE.write_bytes(uvloop.run(_record(plane.kubeconfig)))

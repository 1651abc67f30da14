"""An etcd with passwords, as the store behind docs/examples/catalog.py."""

import http.client
import json
from base64 import b64encode
from contextlib import closing, contextmanager

from waiting import eventually

from slicekit.controller.localcluster.processes import Nursery, kill
from slicekit.controller.localcluster.programs import server_folder

PREFIX = "/services/"
CATALOG = {
    "apiVersion": "example.com/v1",
    "kind": "Catalog",
    "metadata": {"name": "catalog"},
    "spec": {"prefix": PREFIX},
}
_MOST_IN_A_TRANSACTION = 128


def login(password):
    """The Secret that the example reads."""
    data = {"username": "reader", "password": password}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "etcd"}, "stringData": data}


def instance(service, number, *, up=True):
    return {"service": service, "ip": f"10.1.{number // 256}.{number % 256}", "port": 80, "up": up}


@contextmanager
def etcd(password):
    """Its user `reader` has that password, and may only read the keys under PREFIX."""
    with closing(Nursery()) as nursery:
        store = Etcd(nursery)
        store.start()
        for name, secret in {"root": "root", "reader": password}.items():
            store.ask("auth/user/add", name=name, password=secret)
            store.ask("auth/role/add", name=name)
            store.ask("auth/user/grant", user=name, role=name)
        keys = {"key": _encoded(PREFIX), "range_end": _encoded(PREFIX[:-1] + "0")}
        store.ask("auth/role/grant", name="reader", perm={"permType": "READ", **keys})
        store.ask("auth/enable")
        store.log_in()
        yield store


class Etcd:
    def __init__(self, nursery):
        self._nursery = nursery
        self._usual_port, self._other_port = nursery.reserve_port(), nursery.reserve_port()
        self._peer_port = nursery.reserve_port()
        self.url = f"http://127.0.0.1:{self._usual_port}"
        self._process = self._port = None
        self._headers = {}

    def start(self, *, is_reachable=True):
        """Kills any that runs. Unless it is reachable at `url`, only this object finds it."""
        self.kill()
        self._port = self._usual_port if is_reachable else self._other_port
        clients, peers = (f"http://127.0.0.1:{port}" for port in (self._port, self._peer_port))
        flags = {
            "data-dir": self._nursery.folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "bcrypt-cost": 4,
            "heartbeat-interval": 20,
            "election-timeout": 100,
        }
        command = [server_folder() / "etcd", *(f"--{k}={v}" for k, v in flags.items())]
        self._process = self._nursery.spawn("etcd", command, {})
        eventually(self._is_up)
        if self._headers:
            self.log_in()

    def kill(self):
        kill(self._process)

    def lose_quorum(self):
        """Adds a member that never comes, which leaves this one as if cut off from its peers."""
        peer = f"http://127.0.0.1:{self._nursery.reserve_port()}"
        self.ask("cluster/member/add", peerURLs=[peer])

    def log_in(self):
        self._headers = {}
        token = self.ask("auth/authenticate", name="root", password="root")["token"]
        self._headers = {"Authorization": token}

    def put(self, records):
        """`records` maps keys, less the prefix, to what JSON can hold."""
        puts = [
            {
                "request_put": {
                    "key": _encoded(f"{PREFIX}{key}"),
                    "value": _encoded(json.dumps(value)),
                }
            }
            for key, value in records.items()
        ]
        for start in range(0, len(puts), _MOST_IN_A_TRANSACTION):
            self.ask("kv/txn", success=puts[start : start + _MOST_IN_A_TRANSACTION])

    def delete(self, key):
        self.ask("kv/deleterange", key=_encoded(f"{PREFIX}{key}"))

    def compact(self):
        revision = self.ask("kv/range", key=_encoded(PREFIX))["header"]["revision"]
        self.ask("kv/compaction", revision=revision, physical=True)

    def ask(self, action, **request):
        status, reply = self._request("POST", f"/v3/{action}", json.dumps(request), self._headers)
        assert status == 200, reply
        return json.loads(reply)

    def _is_up(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"etcd did not start: {self._nursery.last_words('etcd')}")
        try:
            return self._request("GET", "/version")[0] == 200
        except OSError:
            return False

    def _request(self, *arguments):
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)) as connection:
            connection.request(*arguments)
            response = connection.getresponse()
            return response.status, response.read()


def _encoded(text):
    return b64encode(text.encode()).decode()

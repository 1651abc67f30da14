"""etcd, kube-apiserver and, on request, kube-controller-manager on loopback."""

import http.client
import json
import os
import secrets
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Object
from slicekit.controller.localcluster.admin import Admin, Refused
from slicekit.controller.localcluster.processes import Nursery, kill
from slicekit.controller.localcluster.programs import server_folder

START_TIMEOUT = 180
SLICE_CONTROLLERS = (
    "endpointslice-controller",
    "endpointslice-mirroring-controller",
    "garbage-collector-controller",
)
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
    ],
}


class ControlPlane:
    """A context manager for an empty cluster with no kubelet: Pods and Nodes are plain objects."""

    api: Admin
    """A client that may do anything."""
    url: str
    ca_file: Path
    token: str
    """The administrator's bearer token."""
    kubeconfig: Path
    """The administrator's kubeconfig."""

    def __init__(
        self,
        version: str | None = None,
        apiserver_flags: Iterable[str] = (),
        *,
        audit: bool = False,
    ) -> None:
        self._version = version
        self._flags = list(apiserver_flags)
        self._is_audited = audit
        self._apiserver: subprocess.Popen[bytes] | None = None
        self._manager: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self._programs = server_folder(self._version)
        self._nursery = Nursery()
        try:
            self._start()
        except BaseException:
            self._nursery.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.api.close()
        self._nursery.close()

    @property
    def version(self) -> tuple[int, ...]:
        """The API server's version, such as (1, 34, 3)."""
        text = self.api.request("GET", "/version")["gitVersion"]
        return tuple(map(int, text.lstrip("v").replace("+", "-").partition("-")[0].split(".")))

    def stop_apiserver(self) -> None:
        kill(self._apiserver)

    def start_apiserver(self) -> None:
        """Starts it on the same port and data, in place of any that runs, and waits for it."""
        self.stop_apiserver()
        self._apiserver = self._spawn("kube-apiserver", *self._apiserver_flags(), *self._flags)
        self._wait(self._is_ready, {"etcd": self._etcd, "kube-apiserver": self._apiserver})

    def restart_apiserver(self) -> None:
        self.stop_apiserver()
        self.start_apiserver()

    def compact(self) -> None:
        """Drops etcd's history. The API server's watch cache, if it is on, keeps its own."""
        revision = self._ask_etcd("put", {"key": "AA=="})["header"]["revision"]
        self._ask_etcd("compaction", {"revision": revision, "physical": True})

    def start_controller_manager(
        self, controllers: Iterable[str] = SLICE_CONTROLLERS, flags: Iterable[str] = ()
    ) -> int:
        """Starts Kubernetes' own controllers, in place of any that run. Returns their pid."""
        self.stop_controller_manager()
        name = "kube-controller-manager"
        log = self._nursery.log(name)
        log.unlink(missing_ok=True)
        self._manager = self._spawn(
            name,
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            f"--controllers={','.join(controllers)}",
            *flags,
        )
        # It logs this word once it has accepted its flags.
        self._wait(lambda: b'"Starting"' in log.read_bytes(), {name: self._manager})
        return self._manager.pid

    def stop_controller_manager(self) -> None:
        kill(self._manager)

    def token_for(self, service_account: str, namespace: str) -> str:
        """A token of that ServiceAccount, which is created if it does not exist."""
        metadata = {"name": service_account, "namespace": namespace}
        if not self.api.find("ServiceAccount", service_account, namespace):
            self.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{service_account}/token"
        return str(self.api.request("POST", path, {"spec": {}})["status"]["token"])

    def kubeconfig_for(self, service_account: str, namespace: str) -> Path:
        """A kubeconfig with the rights of that ServiceAccount alone."""
        return self._write_kubeconfig(self.token_for(service_account, namespace), namespace)

    def audited_writes(self) -> list[Object]:
        """The audit event of each write so far, refused ones too."""
        if not self._is_audited:
            raise SlicekitError("writes are audited only in a ControlPlane(audit=True)")
        whole_lines = self._nursery.log("audit").read_bytes().split(b"\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def _start(self) -> None:
        folder = self._nursery.folder
        self._port, self._etcd_port, peer_port = (self._nursery.reserve_port() for _ in range(3))
        self.url = f"https://127.0.0.1:{self._port}"
        self.ca_file = folder / "apiserver.crt"
        self.token = secrets.token_hex(16)
        self.kubeconfig = self._write_kubeconfig(self.token, "default")
        self.api = Admin(self.url, self.ca_file, self.token)
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        (folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        clients, peers = f"http://127.0.0.1:{self._etcd_port}", f"http://127.0.0.1:{peer_port}"
        self._etcd = self._spawn(
            "etcd",
            f"--data-dir={folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )
        self.start_apiserver()

    def _apiserver_flags(self) -> list[str]:
        folder = self._nursery.folder
        # The server makes its TLS key before it reads the one that signs tokens, so one does both.
        key = folder / "apiserver.key"
        flags = [
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self._port}",
            f"--cert-dir={folder}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/112",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--token-auth-file={folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
        ]
        if self._is_audited:
            flags.append(f"--audit-policy-file={folder / 'audit.json'}")
            flags.append(f"--audit-log-path={self._nursery.log('audit')}")
        return flags

    def _spawn(self, name: str, *flags: str) -> subprocess.Popen[bytes]:
        # No other variables: etcd would take settings from them, and Go a proxy.
        env = {"PATH": os.environ.get("PATH", os.defpath)}
        return self._nursery.spawn(name, [self._programs / name, *flags], env)

    def _wait(self, is_up: Callable[[], bool], servers: dict[str, subprocess.Popen[bytes]]) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not is_up():
            for name, server in servers.items():
                if server.poll() is not None:
                    raise SlicekitError(f"{name} did not start: {self._nursery.last_words(name)}")
            if time.monotonic() > deadline:
                raise SlicekitError(
                    f"{name} was not ready in {START_TIMEOUT} s: {self._nursery.last_words(name)}"
                )
            time.sleep(0.1)

    def _is_ready(self) -> bool:
        with suppress(OSError, http.client.HTTPException, Refused):
            self.api.request("GET", "/readyz")
            return self.api.find("Namespace", "default") is not None
        return False

    def _ask_etcd(self, action: str, request: Object) -> Any:
        with closing(http.client.HTTPConnection("127.0.0.1", self._etcd_port)) as connection:
            connection.request("POST", f"/v3/kv/{action}", json.dumps(request))
            reply = json.load(connection.getresponse())
        if "header" not in reply:
            raise SlicekitError(f"etcd refused a {action}: {reply}")
        return reply

    def _write_kubeconfig(self, token: str, namespace: str) -> Path:
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        context = {"cluster": "local", "user": "local", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": context}],
        }
        path = self._nursery.folder / f"kubeconfig-{secrets.token_hex(3)}"
        path.write_text(json.dumps(config, indent=2))
        return path

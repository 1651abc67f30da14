"""Installing slicekit as an operator would, and running its Deployment without a kubelet."""

import base64
import json
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import yaml
from lupa.lua51 import LuaRuntime
from running import Running

from slicekit.controller.localcluster.processes import Nursery
from slicekit.controller.localcluster.programs import DEFAULT_VERSION, fetch
from slicekit.controller.testing import ControlPlane

ROOT = Path(__file__).parents[2]
CHART = ROOT / "manifests/helm/slicekit"

_PATH = re.compile("^/|(?<==)/")
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}
# All that differs from a Pod: where the service account's files are.
_LAUNCHER = """
from pathlib import Path
from slicekit.controller.cli import main
from slicekit.controller.kube import credentials
credentials.SERVICE_ACCOUNT = Path.home()
main()
"""


def objects_in(text):
    return [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]


def argo_health(backend):
    """Runs the health check as Argo CD does: in Lua 5.1, without the libraries it leaves out."""
    (settings,) = objects_in((ROOT / "manifests/argocd/argocd-cm.yaml").read_text())
    script = settings["data"][f"resource.customizations.health.slicekit.dev_{backend['kind']}"]
    lua = LuaRuntime()
    lua.execute("string, math, io, os = nil")
    lua.globals().obj = lua.table_from(backend, recursive=True)
    return dict(lua.execute(script))


@cache
def _search_path():
    tools = fetch("kubernetes-helm"), fetch("kubernetes-client", DEFAULT_VERSION)
    return os.pathsep.join(map(str, [Path(sys.executable).parent, *tools, os.defpath]))


class Shell:
    """A terminal with helm, kubectl and slicekit, in a folder that has `manifests`."""

    def __init__(self, folder, kubeconfig=os.devnull):
        self.folder = folder
        (folder / "manifests").symlink_to(ROOT / "manifests")
        self._variables = {
            "PATH": _search_path(),
            "HOME": str(folder),
            "KUBECONFIG": kubeconfig,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"),
        }

    def attempt(self, script, stdin=""):
        return subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self._variables,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def run(self, script, stdin=""):
        """The output of a script that must succeed, with no warning from the server."""
        result = self.attempt(script, stdin)
        assert result.returncode == 0, result.stdout + result.stderr
        warnings = [line for line in result.stderr.splitlines() if "warning" in line.lower()]
        # `mirroring` has to read that kind.
        assert all("v1 Endpoints is deprecated" in line for line in warnings), result.stderr
        return result.stdout


class StrictPlane(ControlPlane):
    """Enforces the rights that owner references need, and audits every service account."""

    def __init__(self, folder):
        self._audit_log = folder / "audit.log"
        (folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        flags = [
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            f"--audit-policy-file={folder / 'audit.json'}",
            f"--audit-log-path={self._audit_log}",
        ]
        super().__init__(apiserver_flags=flags)

    def requests_of(self, deployment):
        whole_lines = self._audit_log.read_text().split("\n")[:-1]
        events = map(json.loads, whole_lines)
        return [each for each in events if each["user"]["username"] == user_of(deployment)]


def user_of(deployment):
    account = deployment["spec"]["template"]["spec"]["serviceAccountName"]
    return f"system:serviceaccount:{deployment['metadata']['namespace']}:{account}"


def _mount_secrets(cluster, namespace, pod, image_root):
    names = {each["name"]: each["secret"]["secretName"] for each in pod.get("volumes", ())}
    for mount in pod["containers"][0].get("volumeMounts", ()):
        folder = Path(f"{image_root}{mount['mountPath']}")
        folder.mkdir(parents=True)
        secret = cluster.api.get("Secret", names[mount["name"]], namespace)
        for key, value in secret["data"].items():
            (folder / key).write_bytes(base64.b64decode(value))


@contextmanager
def replica_of(cluster, deployment, image_root=None, **variables):
    """Runs a Deployment's arguments as its service account. `image_root` stands for `/`."""
    namespace, pod = deployment["metadata"]["namespace"], deployment["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["command"] == ["slicekit"]
    arguments = [_PATH.sub(lambda _: f"{image_root}/", each) for each in container["args"]]
    _mount_secrets(cluster, namespace, pod, image_root)
    with closing(Nursery()) as nursery:
        port = nursery.reserve_port()
        arguments[arguments.index("--listen=:8080")] = f"--listen=127.0.0.1:{port}"
        home = nursery.folder
        (home / "token").write_text(cluster.token_for(pod["serviceAccountName"], namespace))
        (home / "ca.crt").write_text(cluster.ca_file.read_text())
        (home / "namespace").write_text(namespace)
        variables |= {
            "HOME": str(home),
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": cluster.url.rpartition(":")[2],
        }
        command = [sys.executable, "-c", _LAUNCHER, *arguments]
        process = nursery.spawn("slicekit", command, variables, home)
        replica = Running(process, nursery.log("slicekit"), port)
        try:
            replica.wait_until_ready()
            for probe in ("livenessProbe", "readinessProbe"):
                assert replica.get(container[probe]["httpGet"]["path"])[0] == 200
            yield replica
            assert replica.stop() == 0
        finally:
            print(replica.log)

"""The local control plane: what it leaves behind, and what it says when it cannot start."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress

import pytest
from leftovers import expect_nothing_left, processes_in
from waiting import eventually

from slicekit.controller.errors import SlicekitError
from slicekit.controller.localcluster.processes import Nursery
from slicekit.controller.localcluster.programs import SERVERS, server_folder
from slicekit.controller.testing import ControlPlane

HOLDER = """
from slicekit.controller.testing import ControlPlane

with ControlPlane() as plane:
    plane.start_controller_manager()
    input()
"""


@pytest.mark.parametrize(
    ("number", "last_started"),
    [(signal.SIGINT, "kube-apiserver"), (signal.SIGKILL, "kube-controller-manager")],
    ids=["Ctrl-C during the start", "SIGKILL"],
)
def test_a_signal_leaves_nothing_behind(tmp_path, number, last_started):
    server_folder()
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        process_group=0,
    ) as holder:
        eventually(lambda: f"/{last_started} " in str(processes_in(tmp_path)), 180, interval=0.2)
        os.killpg(holder.pid, number)
        assert holder.wait(60) == -number
    expect_nothing_left(tmp_path)


def test_a_server_that_does_not_start_is_quoted_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    message = "kube-apiserver did not start: .*unknown flag: --no-such-flag"
    with pytest.raises(SlicekitError, match=message), ControlPlane(None, ["--no-such-flag"]):
        pass
    assert processes_in(tmp_path) == list(tmp_path.iterdir()) == []


def test_a_bystander_cannot_take_a_port_before_its_server_listens(monkeypatch):
    spawn, contested = Nursery.spawn, set()

    def spawn_after_a_bystander(nursery, name, command, *rest):
        for port in re.findall(r"(?:127\.0\.0\.1:|--secure-port=)(\d+)", str(command)):
            contested.add(port)
            with suppress(OSError):
                bystanders.enter_context(socket.socket()).bind(("127.0.0.1", int(port)))
        return spawn(nursery, name, command, *rest)

    monkeypatch.setattr(Nursery, "spawn", spawn_after_a_bystander)
    with ExitStack() as bystanders, ControlPlane() as plane:
        assert plane.api.find("Namespace", "default")
    assert len(contested) == 3


def test_a_variable_names_a_folder_of_binaries(tmp_path, monkeypatch):
    fetched = server_folder()
    monkeypatch.setenv("SLICEKIT_BINARIES", str(tmp_path))
    (tmp_path / "etcd").symlink_to(fetched / "etcd")
    with pytest.raises(SlicekitError, match="no executable kube-apiserver, kube-controller-man"):
        server_folder()
    for name in SERVERS[1:]:
        (tmp_path / name).symlink_to(fetched / name)
    assert server_folder() == tmp_path


@pytest.mark.parametrize(
    ("version", "message"),
    [("latest", "is not a Kubernetes version, such as 1.34"), ("1.34", "set XDG_CACHE_HOME")],
)
def test_a_bad_version_or_cache_is_explained(tmp_path, monkeypatch, version, message):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.delenv("SLICEKIT_BINARIES", raising=False)
    with pytest.raises(SlicekitError, match=message):
        server_folder(version)


def test_the_client_follows_a_crd_from_one_version_to_the_next(cluster):
    def crd(*versions):
        schema = {"openAPIV3Schema": {"type": "object"}}
        spec = {
            "group": "example.com",
            "scope": "Cluster",
            "names": {"kind": "Mover", "plural": "movers"},
            "versions": [
                {"name": name, "served": is_last, "storage": is_last, "schema": schema}
                for name in versions
                for is_last in [name == versions[-1]]
            ],
        }
        header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
        return {**header, "metadata": {"name": "movers.example.com"}, "spec": spec}

    for versions in (["v1"], ["v1", "v2"]):
        cluster.api.apply(crd(*versions))
        assert cluster.api.list("Mover") == []

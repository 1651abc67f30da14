"""Credentials, and the one line that says why a start failed."""

import json
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import count

import pytest
import yaml
from running import running, slicekit
from slices import slices_of
from waiting import eventually

from slicekit.controller.testing import service

SECRET = "s3cr3t-t0ken"


def edited(cluster, folder, *, user=None, server=None, proxy=None):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = user or config["users"][0]["user"]
    config["clusters"][0]["cluster"]["server"] = server or cluster.url
    if proxy:
        config["clusters"][0]["cluster"]["proxy-url"] = proxy
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return folder / "kubeconfig"


def plugin(script):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", script]}}


def refusal(cluster, *arguments, status=1):
    """The last word of a `run` that fails, after whatever it has logged."""
    result = slicekit(cluster, "run", "--enable=services", "--no-leader-elect", *arguments)
    assert result.returncode == status, result.stderr
    assert SECRET not in result.stderr
    lines = [line for line in result.stderr.splitlines() if not line.startswith("{")]
    assert len(lines) == 1 or status == 2, lines
    return lines[-1]


def test_a_missing_kubeconfig(cluster, tmp_path):
    line = refusal(cluster, "--kubeconfig", tmp_path / "none")
    assert f"there is no kubeconfig at {tmp_path}/none; name one with --kubeconfig" in line


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"users:\n- user: {{token: {SECRET}\n", "is not valid YAML"),
        ("just words", "cannot use the kubeconfig"),
        ("", "cannot use the kubeconfig"),
        ("{kind: Config, clusters: [], users: [], contexts: []}", "it has no current context"),
    ],
)
def test_a_broken_kubeconfig(cluster, tmp_path, text, cause):
    (tmp_path / "broken").write_text(text)
    line = refusal(cluster, "--kubeconfig", tmp_path / "broken")
    assert cause in line
    assert line.endswith("mend it, or pass --kubeconfig or --context")


def test_an_unknown_context(cluster):
    assert "elsewhere" in refusal(cluster, "--context=elsewhere")


def test_an_unreachable_server(cluster, tmp_path, idle_port):
    server = f"https://127.0.0.1:{idle_port}"
    line = refusal(cluster, "--kubeconfig", edited(cluster, tmp_path, server=server))
    assert f"no answer from {server}" in line
    assert "is up and reachable" in line


@pytest.mark.parametrize("field", ["server", "proxy"])
@pytest.mark.parametrize("password", [SECRET, f"{SECRET}/x"])
def test_a_password_in_a_url_is_never_shown(cluster, tmp_path, idle_port, field, password):
    url = f"http://me:{password}@127.0.0.1:{idle_port}"
    line = refusal(cluster, "--kubeconfig", edited(cluster, tmp_path, **{field: url}))
    assert ("not a valid URL" if "/" in password else "no answer") in line
    assert f"`{field}" in line


def test_a_server_that_is_no_api_server(cluster, tmp_path):
    (tmp_path / "version").write_text("<html>Please sign in")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as web:
        threading.Thread(target=web.handle_request, daemon=True).start()
        kubeconfig = edited(cluster, tmp_path, server=f"http://127.0.0.1:{web.server_port}")
        assert "it is no API server" in refusal(cluster, "--kubeconfig", kubeconfig)


def test_a_wrong_token(cluster, tmp_path):
    kubeconfig = edited(cluster, tmp_path, user={"token": SECRET})
    assert "log in again" in refusal(cluster, "--kubeconfig", kubeconfig)


def test_a_denied_verb(cluster, namespace):
    line = refusal(cluster, "--kubeconfig", cluster.kubeconfig_for("nobody", namespace))
    assert "cannot list resource" in line
    assert "`slicekit manifests` prints the RBAC" in line


def test_a_bad_identity(cluster):
    line = refusal(cluster, "--identity=cool-controller", status=2)
    assert "'cool-controller' is not a name under a domain; use a name" in line


def test_a_plugin_that_fails(cluster, tmp_path):
    kubeconfig = edited(cluster, tmp_path, user=plugin("exit('the session has expired')"))
    assert "the session has expired" in refusal(cluster, "--kubeconfig", kubeconfig)


def test_a_plugin_is_run_again_when_its_token_stops_working(cluster, namespace, tmp_path):
    def issue():
        """The token of an account that is deleted stays good for ten seconds more."""
        status = {"token": cluster.token_for("robot", namespace)}
        reply = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
        (tmp_path / "reply").write_text(json.dumps(reply | {"status": status}))
        return status["token"]

    rbac = "rbac.authorization.k8s.io"
    cluster.api.create(
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": namespace},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "robot", "namespace": namespace}],
        }
    )
    tokens = [issue()]
    user = plugin(f"print(open({str(tmp_path / 'reply')!r}).read())")
    arguments = ["--enable=services", "-n", namespace, "--no-leader-elect"]
    with running(cluster, *arguments, kubeconfig=edited(cluster, tmp_path, user=user)) as process:
        cluster.api.delete(cluster.api.get("ServiceAccount", "robot", namespace))
        tokens.append(issue())
        web = cluster.api.create(service("web", namespace, selector={"app": "web"}))

        rounds = count()

        def is_refused():
            cluster.api.patch(web, {"metadata": {"labels": {"round": str(next(rounds))}}})
            return "does not accept these credentials" in process.log

        eventually(is_refused, interval=0.5)
        cluster.api.create(service("later", namespace, selector={"app": "web"}))
        eventually(lambda: slices_of(cluster, namespace, "later"))
    assert not any(token in process.log for token in tokens)

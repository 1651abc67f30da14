"""Loading credentials and renewing them. Nothing here connects to a server."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import certifi
import psutil
import pytest
from waiting import eventually

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kube import credentials, plugin
from slicekit.controller.kube.files import WatchedFiles
from slicekit.controller.kube.renewal import Renewal, Target, load_credentials

V1 = "client.authentication.k8s.io/v1"


def kubeconfig(user, server="https://api.test", name="me"):
    return json.dumps(
        {
            "current-context": name,
            "clusters": [{"name": name, "cluster": {"server": server}}],
            "users": [{"name": name, "user": user}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
    )


def running(script):
    return {"exec": {"apiVersion": V1, "command": "sh", "args": ["-c", script]}}


def token_in(loaded):
    return dict(loaded.headers).get("Authorization", "").removeprefix("Bearer ")


class Holder:
    """Credentials from a kubeconfig, renewed on a clock that the test moves."""

    def __init__(self, folder):
        self.path, self.now = folder / "kubeconfig", 0

    def save(self, *arguments, **options):
        """In one step, as the kubelet replaces a mounted Secret."""
        self.path.with_name("new").write_text(kubeconfig(*arguments, **options))
        self.path.with_name("new").replace(self.path)

    async def start(self, *arguments, is_pinned=True, **options):
        self.save(*arguments, **options)
        self.renewal = Renewal(Target(str(self.path)), is_pinned=is_pinned, clock=lambda: self.now)
        return await self.renewal.current()

    async def after(self, seconds):
        self.now += seconds
        await self.renewal.current()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        return await self.renewal.current()


@pytest.fixture
def holder(tmp_path):
    return Holder(tmp_path)


@pytest.mark.long
async def test_credentials_are_loaded_again_only_when_a_file_changes(holder, tmp_path):
    first = await holder.start({"token": "one"})
    assert await holder.after(3600) is first
    (tmp_path / "token").write_text("two")
    holder.save({"tokenFile": "token"})
    assert token_in(await holder.after(1)) == "two"
    (tmp_path / "token").write_text("three\n")
    assert token_in(await holder.after(1)) == "three"


async def test_a_broken_or_missing_file_costs_few_warnings_and_no_credentials(holder, caplog):
    first = await holder.start({"token": "one"})
    for damage in (lambda: holder.path.write_text("{"), holder.path.unlink):
        damage()
        for _ in range(300):
            assert await holder.after(1) is first
    assert 2 <= len(caplog.messages) < 20
    holder.save({"token": "two"})
    assert token_in(await holder.after(1)) == "two"


@pytest.mark.parametrize("change", [{"server": "https://other.test"}, {"name": "other"}])
@pytest.mark.parametrize(("is_pinned", "token"), [(True, "one"), (False, "two")])
async def test_only_an_unpinned_client_follows_to_another_cluster(holder, change, is_pinned, token):
    await holder.start({"token": "one"}, is_pinned=is_pinned)
    holder.save({"token": "two"}, **change)
    assert token_in(await holder.after(1)) == token


async def test_a_plugin_runs_again_before_its_token_ends_or_once_it_is_refused(holder, tmp_path):
    def issue(token, seconds=None):
        expiry = seconds and time.strftime("%FT%TZ", time.gmtime(time.time() + seconds))
        status = {"token": token, "expirationTimestamp": expiry}
        (tmp_path / "reply").write_text(json.dumps({"status": status}))

    issue("one", 1000)
    await holder.start(running(f"cat {tmp_path}/reply"))
    issue("two")
    assert token_in(await holder.after(700)) == "one"
    second = await holder.after(200)
    issue("three")
    assert token_in(await holder.after(86400)) == "two"
    holder.renewal.note_refusal(second)
    assert token_in(await holder.after(1)) == "three"
    issue("four")
    holder.renewal.note_refusal(second)  # The reply to a request that was already on its way.
    assert token_in(await holder.after(1)) == "three"


@pytest.mark.long
async def test_a_plugins_prompt_is_shown_and_it_is_ended_with_its_children(
    holder, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(plugin, "TIMEOUT", 1)
    script = f"sleep 100 & echo $! > {tmp_path}/child; printf 'Enter the code: ' >&2; wait"
    with pytest.raises(SlicekitError, match="gave no answer in 1 s"):
        await holder.start(running(script))
    assert caplog.messages == ["the credential plugin says: Enter the code:"]

    def has_ended():
        try:
            return psutil.Process(int((tmp_path / "child").read_text())).status() == "zombie"
        except psutil.NoSuchProcess:
            return True

    eventually(has_ended)


async def test_a_plugin_that_prints_without_end_is_stopped(holder):
    def pipes():
        return sum("pipe" in str(each.resolve()) for each in Path("/proc/self/fd").iterdir())

    before = pipes()
    with pytest.raises(SlicekitError, match="more than 1 MiB"):
        await holder.start(running("yes"))
    eventually(lambda: pipes() <= before, 10)  # A thread closes the pipe of its standard error.


@pytest.mark.parametrize(
    ("server", "token"), [("http://api.test", ""), ("api.test:80", ""), ("http://[::1]:1", "one")]
)
async def test_no_token_crosses_a_network_in_the_clear(holder, server, token):
    loaded = await holder.start({"token": "one", "as": "bob"}, server)
    assert (token_in(loaded), dict(loaded.headers)["Impersonate-User"]) == (token, "bob")


async def test_a_kubeconfig_from_a_pipe_is_read_once():
    outlet, inlet = os.pipe()
    os.write(inlet, kubeconfig({"token": "one"}).encode())
    os.close(inlet)
    target, files = Target(f"/dev/fd/{outlet}"), WatchedFiles()
    assert [token_in(await load_credentials(target, files)) for _ in range(2)] == ["one", "one"]
    assert not files.poll()
    os.close(outlet)


@pytest.fixture
def pod(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("the-pods\n")
    (tmp_path / "namespace").write_text("home")
    (tmp_path / "ca.crt").symlink_to(certifi.where())
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "2001:db8::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))


@pytest.mark.parametrize(
    ("text", "namespace"),
    [
        (None, "home"),
        ("", "home"),
        ("{current-context: a, contexts: [{name: a, context: {namespace: away}}]}", "away"),
    ],
)
async def test_a_pod_uses_its_account_unless_it_is_given_a_cluster(pod, holder, text, namespace):
    if text is not None:
        holder.path.write_text(text)
    loaded = await load_credentials(Target(), WatchedFiles())
    assert (loaded.server, token_in(loaded)) == ("https://[2001:db8::1]:6443", "the-pods")
    assert loaded.namespace == namespace
    for named in (Target(str(holder.path)), Target(context="a")):
        with pytest.raises(SlicekitError, match="kubeconfig"):
            await load_credentials(named, WatchedFiles())


@pytest.mark.long
def test_a_pod_does_not_import_the_kubernetes_package(pod, tmp_path):
    script = f"""
import asyncio, pathlib, sys
import slicekit.controller.cli.run
from slicekit.controller.kube import client, credentials
credentials.SERVICE_ACCOUNT = pathlib.Path({str(tmp_path)!r})
async def main():
    async with client.connect(client.Target()) as connected:
        print(connected.credentials.context, "kubernetes" in sys.modules)
asyncio.run(main())
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"in-cluster False\n"


ALLOWLIST = "credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: "


@pytest.mark.parametrize(
    ("kuberc", "variables", "refusal"),
    [
        ("aliases: []", {}, None),
        ("credentialPluginPolicy: DenyAll", {}, "plugin sh is not allowed.*DenyAll"),
        ("credentialPluginPolicy: DenyAll", {"KUBERC": "off"}, None),
        ("credentialPluginPolicy: DenyAll", {"KUBECTL_KUBERC": "false"}, None),
        ("", {"KUBERC": "missing"}, "kuberc missing: No such file"),
        ("credentialPluginPolicy: denyall", {}, "`credentialPluginPolicy` is wrong"),
        ("credentialPluginAllowlist: [name: sh]", {}, "go together"),
        (f"{ALLOWLIST}[name: sh]", {}, None),
        (f"{ALLOWLIST}[command: {shutil.which('sh')}]", {}, None),
        (f"{ALLOWLIST}[command: /elsewhere/sh, name: bash]", {}, "not allowed.*Allowlist"),
    ],
)
async def test_the_kuberc_decides_whether_a_plugin_runs(
    tmp_path, monkeypatch, kuberc, variables, refusal
):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/kuberc").write_text(f"kind: Preference\n{kuberc}")
    for name, value in {"HOME": str(tmp_path), "KUBERC": "", **variables}.items():
        monkeypatch.setenv(name, value)
    reply = json.dumps({"status": {"token": "issued"}})
    starting = Holder(tmp_path).start(running(f"touch {tmp_path}/ran; echo '{reply}'"))
    if refusal:
        with pytest.raises(SlicekitError, match=refusal):
            await starting
    else:
        assert token_in(await starting) == "issued"
    assert (tmp_path / "ran").exists() == (not refusal)

"""`finalize` and `owner.client()`, with the rights that `slicekit manifests` grants."""

import json
import math
import subprocess
import sys

import pytest
import yaml
from installing import Shell, objects_in
from kubernetes.aio.client import AuthenticationV1Api, CoreV1Api
from running import running, slicekit
from waiting import eventually, eventually_equal

from slicekit.controller import SERVICE, ConfigMaps, Controller, Polled
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kube.client import Target
from slicekit.controller.testing import SlicekitError, service
from slicekit.controller.testing.settling import in_background

CONTROLLER = """
import os
from kubernetes.aio.client import ApiException, CoreV1Api
import slicekit.controller as sk

@sk.custom_resource("GROUP/v1")
class Tenant:
    pass

async def make_account(tenant):
    async with await tenant.client() as client:
        try:
            body = {"metadata": {"name": tenant.name}}
            await CoreV1Api(client).create_namespaced_service_account(tenant.namespace, body)
        except ApiException as error:
            if error.status != 409:
                raise
    return [sk.Item(tenant.name, key="account")]

async def delete_account(tenant):
    api = CoreV1Api(await tenant.client())
    await api.delete_namespaced_service_account(tenant.name, tenant.namespace)

controller = sk.Controller(
    os.environ.get("IDENTITY", "old.example.com"),
    owner=Tenant,
    children=sk.ConfigMaps(),
    source=sk.Polled(make_account),
    finalize=delete_account,
)
"""
SLOW_TO_STOP = """
import asyncio, logging
import slicekit.controller as sk

async def fetch(service):
    logging.warning("the source has begun")
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.5)
        logging.warning("the source has ended")

controller = sk.Controller(
    "slow.example.com",
    owner=sk.SERVICE,
    children=sk.ConfigMaps(),
    source=sk.Polled(fetch),
    finalize=lambda service: None,
)
"""


def test_an_owner_s_life_with_a_finalizer(cluster, namespace, tmp_path):
    group, file, api = f"{namespace}.example.com", tmp_path / "tenants.py", cluster.api
    file.write_text(CONTROLLER.replace("GROUP", group))
    here = f"--namespace={namespace}"

    def install(identity):
        options = f"--install-namespace={namespace}", "--rule=create,delete:serviceaccounts"
        printed = slicekit(cluster, "manifests", file, here, *options, env={"IDENTITY": identity})
        assert f"they keep the finalizer slicekit.dev/{identity}" in printed.stdout
        wanted = [each for each in objects_in(printed.stdout) if "Policy" not in each["kind"]]
        objects = {each["kind"]: api.apply(each) for each in wanted}
        account = objects["ServiceAccount"]["metadata"]["name"]
        kubeconfig = cluster.kubeconfig_for(account, namespace)
        arguments = file, here, f"--lease-namespace={namespace}"
        process = running(cluster, *arguments, kubeconfig=kubeconfig, env={"IDENTITY": identity})
        return process, objects["CustomResourceDefinition"]

    def accounts():
        names = (each["metadata"]["name"] for each in api.list("ServiceAccount", namespace))
        return {name for name in names if name.startswith("tenant-")}

    old, crd = install("old.example.com")
    path = f"/apis/{group}/v1/namespaces/{namespace}/tenants"
    for name in ("tenant-a", "tenant-b", "tenant-c"):
        api.create(
            {
                "apiVersion": f"{group}/v1",
                "kind": "Tenant",
                "metadata": {"name": name, "namespace": namespace},
            }
        )

    def tenants():
        found = api.request("GET", path)["items"]
        return {each["metadata"]["name"]: each["metadata"].get("finalizers") for each in found}

    plan = slicekit(cluster, "plan", file, here)
    assert "`plan` makes no write" in plan.stdout
    assert (plan.returncode, accounts(), set(tenants().values())) == (1, set(), {None})

    with old:
        eventually_equal(accounts, {"tenant-a", "tenant-b", "tenant-c"})

    # With the controller gone, a deletion waits, and the command that `status` prints ends it.
    api.request("DELETE", f"{path}/tenant-a")
    status = json.loads(slicekit(cluster, "status", file, here, "--format=json").stdout)
    (waiting,) = status["deleting"]
    moved = slicekit(
        cluster, "handover", file, here, "--from=old.example.com", "--to=new.example.com"
    )
    command = waiting["message"].partition("clean-up: ")[2]
    assert command in moved.stdout
    Shell(tmp_path, cluster.kubeconfig).run(command)
    assert tenants() == {f"tenant-{each}": ["slicekit.dev/new.example.com"] for each in "bc"}

    # Even a process that starts while the CRD is being deleted cleans up.
    new, _ = install("new.example.com")
    api.delete(crd)
    with new:
        eventually(lambda: not api.find("CustomResourceDefinition", crd["metadata"]["name"]))
    assert accounts() == {"tenant-a"}


def test_a_leader_that_is_stopped_holds_the_lease_until_its_source_has_ended(
    cluster, namespace, tmp_path
):
    (file := tmp_path / "slow.py").write_text(SLOW_TO_STOP)
    cluster.api.create(service("web", namespace))
    where = f"--namespace={namespace}", f"--lease-namespace={namespace}"
    with running(cluster, file, *where) as leader:
        eventually(lambda: "has begun" in leader.log)
    assert leader.log.index("has ended") < leader.log.index("released the Lease")


def test_the_client_follows_the_credentials_and_writes_only_with_the_lead(
    cluster, namespace, tmp_path
):
    clients, token, kubeconfig = [], tmp_path / "token", tmp_path / "kubeconfig"
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"tokenFile": str(token)}
    kubeconfig.write_text(json.dumps(config))
    token.write_text(cluster.token)
    cluster.api.create(service("web", namespace))

    async def fetch(owner):
        clients.append(await owner.client())
        return []

    source = Polled(fetch)
    controller = Controller("a.example.com", owner=SERVICE, children=ConfigMaps(), source=source)
    settings = Settings(namespaces=(namespace,))
    with in_background(Target(str(kubeconfig)), [controller], settings) as process:
        process.settle()
        api = CoreV1Api(clients[0])
        process.call(process.manager.follow())
        with pytest.raises(SlicekitError, match="does not hold the Lease"):
            process.call(api.delete_namespaced_service("web", namespace))
        assert process.call(api.read_namespaced_service("web", namespace)).metadata.name == "web"

        def user():
            review = AuthenticationV1Api(clients[0]).create_self_subject_review({})
            return process.call(review).status.user_info.username

        process.manager.writer.allow(math.inf)
        token.write_text(cluster.token_for("next", namespace))
        eventually_equal(user, f"system:serviceaccount:{namespace}:next")


def test_a_process_that_asks_for_no_client_does_not_load_the_package():
    code = "import sys, slicekit.controller.cli.run; sys.exit('kubernetes' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

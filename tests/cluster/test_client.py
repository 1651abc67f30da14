"""What the client makes of a real server's refusals, warnings and throttling."""

import asyncio

import pytest
from proxy import proxied
from whoami import user_of

from slicekit.controller.kinds import SERVICE
from slicekit.controller.kube import client as client_module
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.kube.errors import ApiError
from slicekit.controller.testing import service

DRY_RUN = {"dryRun": "All"}


@pytest.fixture
async def client(cluster):
    async with connect(Target(str(cluster.kubeconfig))) as connected:
        yield connected


async def test_a_refusal_has_each_field_and_the_warnings_that_came_with_it(client, namespace):
    wrong = service("web", namespace) | {"colour": 'the "blue"'}
    wrong["spec"]["ports"] = [{"name": f"p{each}", "port": 70000 + each} for each in range(20)]
    warnings = []
    with pytest.raises(ApiError) as caught:
        await client.request("POST", SERVICE.path(namespace), wrong, warnings=warnings)
    assert "must be between 1 and 65535" in dict(caught.value.fields)["spec.ports[19].port"]
    assert "spec.ports[19].port" in caught.value.body["message"]
    assert warnings == ['unknown field "colour"']


async def test_a_hundred_warnings_are_logged_once_each(client, namespace, caplog):
    fields = [f"field{number}" for number in range(100)]
    odd = service("web", namespace) | dict.fromkeys(fields, 1)
    for _ in range(3):
        await client.request("POST", SERVICE.path(namespace), odd, params=DRY_RUN)
    expected = [f'the API server warns: unknown field "{each}"' for each in fields]
    assert sorted(caplog.messages) == sorted(expected)


async def test_a_throttled_read_is_made_again_but_not_for_ever(
    cluster, namespace, tmp_path, monkeypatch
):
    monkeypatch.setattr(client_module, "_MAX_RETRIES", 1)
    with proxied(cluster, namespace, tmp_path) as (proxy, kubeconfig):

        async def tries(*request, retry_reads=True, **options):
            proxy.faults.clear()
            async with connect(Target(str(kubeconfig)), retry_reads=retry_reads) as client:
                with pytest.raises(ApiError, match="the proxy says no"):
                    await client.request(*request, **options)
            return proxy.faults["429"]

        proxy.fault_for = lambda *_: "429"
        assert await tries("GET", "/version") == 2
        assert await tries("GET", "/version", timeout=1) == 1
        assert await tries("GET", "/version", retry_reads=False) == 1
        assert await tries("POST", SERVICE.path(namespace), service("web", namespace)) == 1

        faults = iter(["429", None])
        proxy.fault_for = lambda *_: next(faults)
        async with connect(Target(str(kubeconfig))) as client:
            assert [each async for each in client.objects(SERVICE, namespace)] == []


async def test_two_clients_are_two_users_and_one_follows_its_kubeconfig(
    client, cluster, namespace, tmp_path
):
    first, second = (cluster.kubeconfig_for(each, namespace) for each in ("first", "second"))
    mounted = tmp_path / "kubeconfig"
    mounted.symlink_to(first)
    async with connect(Target(str(mounted)), pinned=False) as remote:
        assert (await user_of(remote))["username"].endswith(":first")
        mounted.unlink()
        mounted.symlink_to(second)
        async with asyncio.timeout(60):
            while not (await user_of(remote))["username"].endswith(":second"):
                await asyncio.sleep(0.1)
        assert (await user_of(client))["username"] == "admin"


async def test_a_list_can_ask_for_one_name_or_for_metadata_alone(client, cluster, namespace):
    for name in ("one", "two"):
        cluster.api.create(service(name, namespace))
    for name, count in (("one", 1), ("one,metadata.name=one", 0)):
        (page,) = [each async for each in client.pages(SERVICE, namespace, name=name)]
        assert len(page.items) == count
    found = [each async for each in client.objects(SERVICE, namespace, metadata_only=True)]
    assert [(each["kind"], each["metadata"]["name"], "spec" in each) for each in found] == [
        ("Service", "one", False),
        ("Service", "two", False),
    ]


async def test_a_lazy_client_says_why_it_has_no_credentials_until_it_has(cluster, tmp_path):
    async with connect(Target(str(tmp_path / "later")), lazy=True) as remote:
        with pytest.raises(ApiError, match="there is no kubeconfig at") as caught:
            await user_of(remote)
        assert caught.value.status == 0
        (tmp_path / "later").symlink_to(cluster.kubeconfig)
        await asyncio.sleep(1.1)  # Files are checked once a second.
        assert (await user_of(remote))["username"] == "admin"

"""Secrets as children and as lookups, and resources that owners share."""

from base64 import b64decode, b64encode
from contextlib import asynccontextmanager

from engines import IDENTITY, Library, Shelf, engine, verbs
from operating import READ, WRITE, grant
from publishing import publisher, shelf

from slicekit.controller import SECRET, ConfigMaps, Controller, Item, Objects, Polled, Secrets
from slicekit.controller.admin.diff import plan_json, plan_lines
from slicekit.controller.admin.preview import preview
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.testing import running, settle

VALUE = "hunter2-hunter2"
ENCODED = b64encode(VALUE.encode()).decode()
NUMBER = 73519
FILES, WHOLE = Secrets(), Objects(SECRET)


def assert_hidden(*outputs):
    for value in (VALUE, ENCODED, str(NUMBER)):
        assert value not in str(outputs)


def secret(name, namespace, **values):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values}


async def test_plan_shows_that_a_secret_changes_but_no_value(cluster, namespace):
    def controller(text):
        metadata = {"annotations": {"copy": text}}
        whole = WHOLE.item("whole", {"metadata": metadata, "stringData": {"key": text}})
        return publisher([FILES, WHOLE], [Item(text, key="file"), whole])

    async def planned(text):
        async with connect(Target(str(cluster.kubeconfig))) as client:
            plan = await preview(
                client, {}, [controller(text)], Settings(namespaces=(namespace,)), 60
            )
        assert_hidden(plan_json(plan), list(plan_lines(plan)))
        return [write.verb for write in plan.writes]

    Library(cluster, namespace).add()
    assert await planned(VALUE) == ["create"] * 2
    settle(cluster, controller(VALUE), namespace=namespace)
    assert await planned(VALUE) == []
    assert await planned(str(NUMBER)) == ["update"] * 2


def test_a_key_that_string_data_drops_is_removed(cluster, namespace):
    def publish(**values):
        controller = publisher(WHOLE, [WHOLE.item("login", {"stringData": values})])
        return settle(cluster, controller, shelf(), namespace=namespace)

    assert verbs(publish(password=VALUE, old="x")) == ["create"]
    (write,) = publish(password=VALUE)
    assert write.object["data"] == {"password": ENCODED}
    assert publish(password=VALUE) == []
    cluster.api.patch(write.object, {"stringData": {"password": "edited"}})
    (repair,) = publish(password=VALUE)
    assert repair.object["data"] == {"password": ENCODED}


def test_one_secret_is_followed_without_the_right_to_list_secrets(cluster, namespace):
    api, library = cluster.api, Library(cluster, namespace)
    rules = [
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["login"], "verbs": READ},
        {"apiGroups": ["", "engine.test"], "resources": ["configmaps", "events"], "verbs": WRITE},
        {"apiGroups": ["engine.test"], "resources": ["*"], "verbs": WRITE},
    ]
    grant(cluster, namespace, rules, namespace)

    def user(owner):
        login = owner.get(SECRET, "login")
        return [Item(b64decode(login["data"]["user"]).decode() if login else "nobody", key="user")]

    source, reads = Polled(user, interval=None), [SECRET.by_name("login")]
    controller = Controller(
        IDENTITY, owner=Shelf, children=ConfigMaps(), source=source, reads=reads
    )
    library.add()
    kubeconfig = cluster.kubeconfig_for("controller", namespace)
    with engine(cluster, namespace, controller, kubeconfig=kubeconfig) as controllers:

        def published():
            (write,) = controllers.settle()
            return write.object["data"]["user"]

        assert published() == "nobody"
        login = api.create(secret("login", namespace, user="ada"))
        assert published() == "ada"
        api.patch(login, {"stringData": {"user": "bob"}})
        assert published() == "bob"
        api.delete(login)
        assert published() == "nobody"


def test_a_shared_resource_is_opened_once_in_each_run_and_closed_at_its_end(cluster, namespace):
    history = []

    @asynccontextmanager
    async def pool():
        history.append("opened")
        try:
            yield str(len(history))
        finally:
            history.append("closed")

    async def fetch(owner):
        return [Item(await owner.shared(pool), key="pool")]

    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=Polled(fetch))
    with running(cluster, controller, shelf("a"), shelf("b"), namespace=namespace) as controllers:
        assert [each.object["data"] for each in controllers.settle()] == [{"pool": "1"}] * 2
        cluster.api.delete(cluster.api.get("Shelf", "a", namespace))
        controllers.settle()
        assert history == ["opened"]
    assert history == ["opened", "closed"]
    assert settle(cluster, controller, namespace=namespace)[-1].object["data"] == {"pool": "3"}
    assert history == ["opened", "closed"] * 2

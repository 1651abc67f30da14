"""Secrets as children and as lookups, and resources that owners share."""

import logging
from base64 import b64decode, b64encode
from contextlib import asynccontextmanager, contextmanager

import pytest
from admission import skip_without_policies
from engines import IDENTITY, Library, Shelf, engine, verbs
from operating import READ, WRITE, grant
from publishing import publisher, shelf
from waiting import eventually

from slicekit.controller import SECRET, ConfigMaps, Controller, Item, Objects, Polled, Secrets
from slicekit.controller.admin.diff import plan_json, plan_lines
from slicekit.controller.admin.preview import preview
from slicekit.controller.engine.settings import Settings
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.testing import Refused, running, settle

VALUE = "hunter2-hunter2"
ENCODED = b64encode(VALUE.encode()).decode()
# It is too long to turn up by chance in a UID, a time or a metric.
NUMBER = 735_190_468_227_813
FILES, WHOLE = Secrets(), Objects(SECRET)


def assert_hidden(*outputs):
    for value in (VALUE, ENCODED, str(NUMBER)):
        assert value not in str(outputs)


def secret(name, namespace, **values):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": values}


@pytest.fixture
def everything_said(cluster, namespace, caplog):
    caplog.set_level(logging.DEBUG, "slicekit")
    return lambda: [
        caplog.text,
        *(cluster.api.list(kind, namespace) for kind in ("Event", "Shelf")),
    ]


@contextmanager
def quoting_policy(cluster, namespace):
    """It quotes the value of the key `refused` in a refusal, and that of `noted` in a warning."""
    skip_without_policies(cluster)
    head = {"apiVersion": "admissionregistration.k8s.io/v1"}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["secrets"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    made = []
    for key, action in (("refused", "Deny"), ("noted", "Warn")):
        name = f"{namespace}-{key}"
        check = {
            "expression": f"object == null || !has(object.data) || !('{key}' in object.data)",
            "messageExpression": f"'it holds ' + string(object.data['{key}'])",
        }
        specs = {
            "ValidatingAdmissionPolicy": {
                "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
                "validations": [check],
            },
            "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": [action]},
        }
        for kind, spec in specs.items():
            made.append(
                cluster.api.create(head | {"kind": kind, "metadata": {"name": name}, "spec": spec})
            )

    def is_in_force():
        path = f"/api/v1/namespaces/{namespace}/secrets?dryRun=All"
        try:
            cluster.api.request("POST", path, secret("trial", namespace, refused=VALUE))
        except Refused as error:
            return ENCODED in str(error) or VALUE in str(error)

    eventually(is_in_force)
    yield
    for each in made:
        cluster.api.delete(each)


def test_no_value_is_shown_when_it_is_refused_or_warned_of(cluster, namespace, everything_said):
    library = Library(cluster, namespace)
    accepted = [Item(VALUE, key="noted"), WHOLE.item("noted", {"data": {"noted": ENCODED}})]
    faulty = [
        Item(VALUE, key="refused"),
        Item(VALUE, key="no/file"),
        Item(VALUE),
        Item({VALUE: 1}, key="no-text"),
        WHOLE.item("refused", {"stringData": {"refused": VALUE}}),
        WHOLE.item("no-base64", {"data": {"key": VALUE}}),
        WHOLE.item("number", {"data": {"key": NUMBER}}),
        WHOLE.item("no-map", {"data": VALUE}),
        WHOLE.item("no-flag", {"immutable": VALUE}),
        WHOLE.item("no-json", {"type": "kubernetes.io/dockercfg", "data": {".dockercfg": ENCODED}}),
    ]
    library.add()
    with quoting_policy(cluster, namespace):
        for item in faulty:
            controller = publisher([FILES, WHOLE], [*accepted, item])
            with running(cluster, controller, namespace=namespace) as controllers:
                controllers.settle()
                (ready,) = library.status()["conditions"]
                assert ready["reason"] in ("ItemSkipped", "WriteFailed"), item
                assert_hidden(everything_said())
    assert [each["data"] for each in cluster.api.list("Secret", namespace)] == [
        {"noted": ENCODED}
    ] * 2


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

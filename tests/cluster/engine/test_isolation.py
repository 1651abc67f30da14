"""One bad owner, item or message holds up no other."""

import asyncio
import json

import pytest
from admission import skip_without_policies
from engines import IDENTITY, Library, Shelf, engine
from proxy import proxied
from running import running
from waiting import eventually, eventually_equal

from slicekit.controller import ConfigMaps, Controller, Item, NotReady, Polled
from slicekit.controller.testing import Refused, settle

NESTED = """
from typing import Any
from slicekit.controller import ConfigMaps, Controller, Item, Polled, custom_resource

@custom_resource("engine.test/v1")
class Nest:
    inside: Any

async def eggs(nest):
    yield Item("", key="egg")

controller = Controller("nests.example.com", owner=Nest, children=ConfigMaps(), source=Polled(eggs))
"""


@pytest.fixture
def library(cluster, namespace):
    return Library(cluster, namespace)


@pytest.mark.parametrize(
    ("message", "shown"), [(OSError("no route"), "no route"), ("caf\udce9", "caf\\udce9")]
)
def test_a_message_need_not_be_clean_text(library, message, shown):
    library.add(a=NotReady("Down", message))
    with library.running():
        assert library.expect_reason("Down") == shown


def test_a_source_that_awaits_a_cancelled_task_is_polled_again(library):
    polls = []

    async def fetch(shelf):
        polls.append(asyncio.create_task(asyncio.sleep(0)))
        if len(polls) == 1:
            polls[0].cancel()
        await polls[-1]
        return [Item("1", key="a")]

    library.add()
    controller = Controller(IDENTITY, owner=Shelf, children=ConfigMaps(), source=Polled(fetch))
    with engine(library.cluster, library.namespace, controller):
        eventually_equal(library.stored, {"a": "1"})


def test_an_owner_can_go_while_its_status_fails_to_be_written(library, tmp_path):
    shelf = library.add(a="1")
    with proxied(library.cluster, library.namespace, tmp_path) as (proxy, kubeconfig):

        def fault_for(method, path):
            if not path.endswith("/shelf/status"):
                return None
            library.api.delete(shelf)
            return "stall"

        proxy.fault_for = fault_for
        controller = library.controller()
        with engine(library.cluster, library.namespace, controller, kubeconfig=kubeconfig):
            eventually(lambda: proxy.faults["stall"])
            library.add("other", b="2")
            library.expect_reason("Published", "other")


def test_an_item_that_a_policy_forbids_is_skipped(library):
    skip_without_policies(library.cluster)
    api, name = library.api, library.namespace
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}
    check = {"expression": "!has(object.data) || !('b' in object.data)", "reason": "Forbidden"}
    spec = {
        "matchConstraints": {
            "resourceRules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        },
        "validations": [check],
    }
    api.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    binding = {"policyName": name, "validationActions": ["Deny"]}
    api.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})

    def is_enforced():
        trial = {"metadata": {"name": "trial"}, "data": {"b": ""}}
        try:
            api.request("POST", f"/api/v1/namespaces/{name}/configmaps?dryRun=All", trial)
        except Refused as refusal:
            return refusal.status == 403

    eventually(is_enforced)
    library.add(a="1", b="2", c="3")
    settle(library.cluster, library.controller(interval=None), namespace=name)
    assert library.stored() == {"a": "1", "c": "3"}
    assert "refuses item 'b'" in library.expect_reason("ItemSkipped")


def test_an_owner_that_is_nested_too_deep_to_read_is_passed_over(cluster, namespace, tmp_path):
    (tmp_path / "nests.py").write_text(NESTED)
    exec(NESTED, names := {})
    settle(cluster, names["controller"], namespace=namespace)

    def add(name, depth):
        nest = {"apiVersion": "engine.test/v1", "kind": "Nest", "metadata": {"name": name}}
        text = json.dumps(nest | {"spec": {"inside": "?"}})
        text = text.replace('"?"', "[" * depth + "]" * depth)
        path = f"/apis/engine.test/v1/namespaces/{namespace}/nests"
        cluster.api.request("POST", path, json.loads(text))

    add("listed", 300)
    with running(cluster, tmp_path / "nests.py", "--no-leader-elect", "-n", namespace) as process:
        add("watched", 300)
        add("plain", 1)
        (child,) = eventually(lambda: cluster.api.list("ConfigMap", namespace))
        assert child["metadata"]["name"].startswith("plain-")
        assert f"ignoring this version of {namespace}/listed" in process.log

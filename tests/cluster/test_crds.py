"""Generated CRDs before a real API server: what they accept, fill in and refuse."""

import json
import re
import runpy
from typing import Literal

import attrs
import pytest
import yaml
from backends import Backends
from manual import DOCS, blocks_in, manual_blocks

from slicekit.controller import Selector, custom_resource
from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.builtin.backends.pod_backends import PodBackend
from slicekit.controller.crd.resources import crd_of, parse_spec, status_json, status_patch
from slicekit.controller.testing import ControlPlane, Refused


@pytest.fixture(scope="module", params=["usual", "1.29"])
def plane(request):
    """The oldest server has the fewest CEL functions, and the roughest estimates of cost."""
    if request.param == "usual":
        yield request.getfixturevalue("cluster")
    else:
        with ControlPlane(request.param) as oldest:
            yield oldest


def try_create(plane, manifest):
    group, plural = manifest["apiVersion"], manifest["kind"].lower().replace("ory", "orie") + "s"
    path = f"/apis/{group}/namespaces/default/{plural}?dryRun=All&fieldValidation=Strict"
    return plane.api.request("POST", path, {**manifest, "metadata": {"name": "trial"}})


def expression(**fields):
    return {"selector": {"matchExpressions": [{"key": "a", "operator": "Exists", **fields}]}}


REFUSED = {
    ExternalBackend: [
        ({"serviceName": "a.b"}, "spec.serviceName"),
        ({"controllerName": "Edge"}, "spec.controllerName"),
        *(
            ({"addresses": [each]}, "spec.addresses[0]")
            for each in ("db.test", "192.0.2.0/24", "192.0.2.01", "fd00::1%eth0", "192.0.2.1\n")
        ),
        *(
            ({"addresses": [each]}, "never allowed")
            for each in ("127.0.0.1", "169.254.0.1", "0.0.0.0", "::1", "::", "FE80::1")
        ),
        *(
            ({"addresses": [each]}, "a host name goes in dnsNames")
            for each in (
                f"{'long.' * 20}example.com",
                "192.0.2.256",
                "1:2:3",
                "1::2::3",
                "1::2:3:4:5:6:7:8",
                "1:2:3:4:5:6::192.0.2.1",
            )
        ),
        ({"endpoints": [{"address": "db.test"}]}, "a host name goes in dnsNames"),
        ({"endpoints": [{"address": "192.0.2.1", "hostname": "a.b"}]}, "endpoints[0].hostname"),
        ({"priority": -1}, "spec.priority"),
        ({"sliceLabels": {"a b": "c"}}, "legal label key"),
        ({"sliceLabels": {"kubernetes.io/service-name": "other"}}, "reserves"),
        ({"addresses": ["192.0.2.1"] * 1001}, "at most 1000"),
        ({"dnsNames": ["192.0.2.1"]}, "an IP goes in addresses"),
        ({"dnsNames": ["db.test:5432"]}, "spec.dnsNames[0]"),
        ({"dnsNames": ["a" * 64 + ".test"]}, "spec.dnsNames[0]"),
        ({"ports": [{"port": 65536}]}, "spec.ports[0].port"),
        ({"ports": [{"port": 1}, {"port": 2}]}, "must be unique"),
        ({"probe": {"protocol": "UDP"}}, "spec.probe.protocol"),
        ({"probe": {"path": "/"}}, "need protocol HTTP"),
        *(
            ({"probe": {"protocol": "HTTP", "path": each}}, "spec.probe.path")
            for each in ("healthz", "/a b", "/a\r\nX: 1", "/a\n", "/a#b")
        ),
        ({"probe": {"protocol": "HTTP", "host": "a\r\nX: 1"}}, "spec.probe.host"),
        ({"drainSeconds": -1}, "spec.drainSeconds"),
    ],
    PodBackend: [
        ({}, "spec.selector: Required"),
        ({"selector": {"app": "db"}}, 'unknown field "spec.selector.app"'),
        ({"selector": {"matchLabels": {"a b": "c"}}}, "legal label key"),
        ({"selector": {"matchLabels": {"a": "b c"}}}, "spec.selector.matchLabels"),
        (expression(key="a/b/c"), "matchExpressions[0].key"),
        (expression(operator="Gt"), "matchExpressions[0].operator"),
        (expression(operator="In"), "In and NotIn need values"),
        (expression(values=["b"]), "take none"),
        ({"selector": {}, "namespace": "a.b"}, "spec.namespace"),
        ({"selector": {}, "network": "a/b/c"}, "spec.network"),
    ],
}
LARGEST = {
    ExternalBackend: {
        "addresses": [f"2001:db8::{number:x}" for number in range(995)]
        + ["::1:2", "1:2:3:4:5:6:7::", "1:2:3:4:5:6:7:F", "::ffff:192.0.2.1", "203.0.113.255"],
        "endpoints": [{"address": f"2001:db8:1:2:3:4:5:{number:x}"} for number in range(1000)],
        "srvNames": [{"name": f"_sql._tcp.db-{number}.test"} for number in range(10)],
        "sliceLabels": {f"app.kubernetes.io/{number}": "a" for number in range(32)},
        "dnsNames": [f"_Db-{number}.example.test." for number in range(20)],
        "ports": [{"name": f"port-{number}", "port": 1} for number in range(100)],
        "probe": {"protocol": "HTTPS", "path": "/a?b=%20", "host": "db.test"},
    },
    PodBackend: {
        "selector": {
            "matchLabels": {f"{'a' * 253}/{number:063}": "" for number in range(64)},
            "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"] * 256}] * 64,
        },
        "network": "other/san",
    },
}


@pytest.mark.parametrize("cls", [ExternalBackend, PodBackend])
def test_a_backends_schema_refuses_what_it_can_and_takes_the_largest_spec(plane, cls):
    backends = Backends(plane, "default", cls, "a.example.com")
    for spec, message in REFUSED[cls]:
        with pytest.raises(Refused, match=re.escape(message)):
            try_create(plane, backends.manifest(**spec))
    assert (
        parse_spec(cls, try_create(plane, backends.manifest(**LARGEST[cls]))).service_name == "db"
    )


def test_the_example_of_the_reference(plane, tmp_path):
    example = blocks_in((DOCS / "custom-resources.md").read_text())[0].text
    (tmp_path / "example.py").write_text(example)
    cls = runpy.run_path(str(tmp_path / "example.py"))["Inventory"]
    manifest = yaml.safe_load(manual_blocks("custom-resources.md", language="yaml"))
    crd = plane.api.create(json.loads(json.dumps(crd_of(cls)).replace("example.com", "crds.test")))
    manifest["apiVersion"] = "crds.test/v1"
    try:
        stored = try_create(plane, manifest)
        filled = {"tier": "web", "port": 80, "racks": {"low": 1, "high": 12}}
        assert stored["spec"] == manifest["spec"] | filled
        assert parse_spec(cls, stored).racks.high == 12
        for change, message in (
            ({"selector": {}}, "give a server or a selector"),
            ({"server": None}, "give a server or a selector"),
            ({"racks": {"low": 101}}, "low is above high"),
        ):
            with pytest.raises(Refused, match=message):
                try_create(plane, manifest | {"spec": manifest["spec"] | change})
    finally:
        plane.api.delete(crd)


@custom_resource("crds.test/v1")
class Bag:
    tags: frozenset[str] = frozenset("ab")
    sizes: dict[str, list[float | None]] = {"a": [1.5, None]}  # noqa: RUF012
    mode: Literal["on", "off"] | None = "on"
    selector: Selector = Selector.from_labels({"a": "b"})


def test_the_server_and_the_class_agree_on_defaults_and_nulls(plane):
    plane.api.apply(crd_of(Bag))
    bag = {"apiVersion": "crds.test/v1", "kind": "Bag"}
    assert parse_spec(Bag, try_create(plane, bag)) == Bag()
    assert parse_spec(Bag, try_create(plane, bag | {"spec": {"mode": None}})) == Bag(mode=None)
    with pytest.raises(Refused, match="Unsupported value"):
        try_create(plane, bag | {"spec": {"mode": "up"}})
    with pytest.raises(Refused, match="Duplicate value"):
        try_create(plane, bag | {"spec": {"tags": ["a", "a"]}})


@attrs.frozen
class Load:
    weight: int
    parcels: dict[str, int] = attrs.Factory(dict)
    note: str | None = "new"


@custom_resource("crds.test/v1", status=Load, waiting_message="nobody drives it")
class Van:
    pass


def test_a_new_object_says_that_it_waits_and_then_holds_the_status_that_is_written(plane):
    plane.api.apply(crd_of(Van))
    metadata = {"name": "first", "namespace": "default"}
    van = plane.api.create({"apiVersion": "crds.test/v1", "kind": "Van", "metadata": metadata})
    status = van["status"]
    ready = {"type": "Ready", "status": "Unknown", "reason": "Waiting"}
    assert status == {"conditions": [ready | {"message": "nobody drives it"}]}
    for load in (Load(3, {"a": 1, "b": 2}), Load(1, {"a": 1}, note=None)):
        fields = status_json(Van, load)
        patch = {"status": status_patch(fields, status)}
        status = plane.api.patch(van, patch, subresource="status")["status"]
        assert {name: status.get(name) for name in fields} == fields

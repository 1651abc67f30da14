"""`slicekit migrate` on files. tests/traffic/ follows its steps on a cluster."""

import pytest
import yaml
from click.testing import CliRunner
from installing import objects_in

from slicekit.controller.cli import main

A, B, C = "192.0.2.2", "192.0.2.3", "2001:db8::1"
SQL = {"name": "sql", "port": 5432}
STATS = {"name": "stats", "port": 9187}
DRAINING = {"addresses": [A], "conditions": {"ready": False, "terminating": True}}


def manifest(kind, metadata=None, api_version="v1", **body):
    metadata = {"name": "db", **(metadata or {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def service(**spec):
    return manifest("Service", spec={"ports": [SQL], **spec})


def subset(*addresses, ports=(SQL,), unready=()):
    def listed(these):
        return [each if isinstance(each, dict) else {"ip": each} for each in these]

    fields = {"addresses": listed(addresses), "notReadyAddresses": listed(unready)}
    return {**fields, "ports": list(ports)}


def endpoints(*subsets, **metadata):
    return manifest("Endpoints", metadata, subsets=list(subsets or [subset(A)]))


def slice_(*listed, name="db-1", labels=None, ports=(SQL,), family="IPv4", **metadata):
    metadata |= {"name": name, "labels": {"kubernetes.io/service-name": "db", **(labels or {})}}
    body = {"addressType": family, "endpoints": list(listed), "ports": list(ports)}
    return manifest("EndpointSlice", metadata, "discovery.k8s.io/v1", **body)


def migrate(*objects, options=""):
    text = objects[0] if isinstance(objects[0], str) else yaml.safe_dump_all(objects)
    return CliRunner().invoke(main, f"migrate - {options}", input=text, catch_exceptions=False)


def specs(result):
    assert result.exit_code == 0, result.stderr
    found = [each["spec"] for each in objects_in(result.stdout)]
    assert all(each.pop("serviceName") == "db" for each in found)
    return found


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([service(), endpoints(subset(A, B))], [{"addresses": [A, B]}]),
        (
            [
                service(),
                endpoints(subset({"ip": A, "hostname": "a", "nodeName": "m"}, unready=[B])),
            ],
            [
                {
                    "endpoints": [
                        {"address": A, "hostname": "a", "nodeName": "m"},
                        {"address": B, "ready": False},
                    ]
                }
            ],
        ),
        (
            [service(), endpoints(subset(A), subset(unready=[A]))],
            [{"endpoints": [{"address": A, "ready": False}]}],
        ),
        (
            [service(publishNotReadyAddresses=True), endpoints(subset(A, unready=[B]))],
            [{"addresses": [A]}],
        ),
        (
            [service(ports=[SQL | {"targetPort": "named"}]), endpoints()],
            [{"addresses": [A], "ports": [SQL]}],
        ),
        (
            [service(), endpoints(subset(A), subset(A, B, ports=[SQL | {"port": 6432}]))],
            [{"addresses": [A]}, {"addresses": [A, B], "ports": [SQL | {"port": 6432}]}],
        ),
        (
            [service(ports=[SQL, STATS]), endpoints(subset(A), subset(A, ports=[STATS]))],
            [{"addresses": [A]}],
        ),
        (
            [
                service(ports=None, clusterIP="None"),
                endpoints(subset(A, ports=[SQL | {"protocol": "UDP"}]), subset(B, ports=[])),
            ],
            [{"addresses": [A], "ports": [SQL | {"protocol": "UDP"}]}, {"addresses": [B]}],
        ),
        (
            [service(), endpoints(labels={"team": "a", "app.kubernetes.io/instance": "shop"})],
            [{"addresses": [A], "sliceLabels": {"team": "a"}}],
        ),
        (
            [
                service(),
                slice_({"addresses": [A], "zone": "z", "conditions": {"ready": False}}),
                slice_({"addresses": [C.upper()]}, name="db-2", family="IPv6"),
            ],
            [{"addresses": [C], "endpoints": [{"address": A, "ready": False, "zone": "z"}]}],
        ),
        (
            [
                service(
                    type="ExternalName", externalName="db.test.", ports=[SQL | {"targetPort": 1}]
                )
            ],
            [{"dnsNames": ["db.test"], "ports": [SQL], "publishAhead": True}],
        ),
        (
            [service(type="ExternalName", externalName=A)],
            [{"addresses": [A], "publishAhead": True}],
        ),
        (
            [service(), slice_(DRAINING, {"addresses": [B]})],
            [{"addresses": [B], "endpoints": [{"address": A, "ready": False}]}],
        ),
        ([service(selector={"app": "db"}), endpoints()], []),
        ([service(), slice_({"addresses": [A]}, annotations={"slicekit.dev/owner": "a/b"})], []),
    ],
)
def test_the_backends_say_what_the_old_objects_did(objects, expected):
    assert specs(migrate(*objects)) == expected


def test_more_addresses_than_a_backend_takes_are_divided():
    many = [f"10.0.{number // 250}.{number % 250}" for number in range(1100)]
    result = migrate(service(), endpoints(subset(*many)))
    assert [each["addresses"] for each in specs(result)] == [many[:1000], many[1000:]]
    assert [each["metadata"]["name"] for each in objects_in(result.stdout)] == ["db", "db-2"]


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        ([service(ports=[SQL, STATS]), endpoints()], "not listed for its port 'stats'"),
        ([service(), endpoints(subset(A, "169.254.0.9"))], "link-local"),
        ([service(), endpoints(subset(A, "db.test"))], "'db.test' is not an IP address"),
        ([service(), endpoints(subset({"ip": A, "hostname": "A_"}))], "would be refused"),
        ([service(), endpoints(annotations={"leader": "db-0"})], "leaderOnly"),
        (
            [
                service(),
                endpoints(ownerReferences=[{"kind": "X", "name": "z", "controller": True}]),
            ],
            "belongs to X z",
        ),
        ([service(), slice_({"addresses": ["db.test"]}, family="FQDN")], "use dnsNames"),
        ([service(selector={"a": "b"}), slice_({"addresses": [A]})], "both a selector and"),
        (
            [service(), endpoints(subset({"ip": A, "hostname": "a"}, {"ip": A, "hostname": "b"}))],
            "has the hostnames a, b",
        ),
        ([service(), slice_(DRAINING)], "gets traffic since no address is ready"),
        (
            [service(ipFamilies=["IPv4"], ipFamilyPolicy="SingleStack"), endpoints(subset(A, C))],
            "is not in its ipFamilies",
        ),
        ([service(type="ExternalName", externalName="a.b.svc.cluster.local")], "can stay one"),
    ],
)
def test_a_service_that_cannot_be_carried_over_is_left_out_whole(objects, words):
    result = migrate(*objects)
    assert specs(result) == []
    assert words in result.stderr.partition("Left out")[2]
    assert "kubectl delete" not in result.stderr


def test_listings_that_disagree_are_named():
    unready = slice_({"addresses": [A], "conditions": {"ready": False}}, name="db-2")
    result = migrate(service(), slice_({"addresses": [A]}, {"addresses": [B]}), unready)
    assert f"{A} is listed both as ready and as not ready" in result.stderr
    assert f"{B} is listed" not in result.stderr


def test_the_report_has_the_ranges_the_steps_and_the_losses():
    old = subset({"ip": A, "targetRef": {"kind": "Pod", "name": "a"}}, B, ports=[SQL, STATS])
    options = "--namespace shop --identity edge.example.com"
    elsewhere = endpoints(subset("198.51.100.1"), namespace="other")
    result = migrate(service(), endpoints(old), elsewhere, options=options)
    (backend,) = objects_in(result.stdout)
    assert backend["metadata"] == {"name": "db", "namespace": "shop"}
    assert backend["spec"]["controllerName"] == "edge.example.com"
    for words in (
        "--allow-cidr=192.0.2.2/31\n",
        "plan --installed --identity edge.example.com",
        "kubectl delete --namespace=shop endpoints/db\n",
        "targetRef is not carried over",
        "the port stats is not carried over",
    ):
        assert words in result.stderr


@pytest.mark.parametrize(
    ("objects", "words"),
    [
        (["kind: [Service"], "<stdin>:"),
        ([endpoints({"adresses": []})], "<stdin>:1: Endpoints db: Object contains unknown field"),
        ([endpoints(subset(A, ports=[{"port": "80"}]))], "`subsets[0].ports[0].port`"),
        ([endpoints(), endpoints(subset(B))], "one environment at a time"),
    ],
)
def test_bad_input_prints_no_yaml(objects, words):
    result = migrate(*objects)
    assert (result.exit_code, result.stdout) == (1, "")
    assert words in result.stderr

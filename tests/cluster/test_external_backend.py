"""ExternalBackend without probes. The addresses are data: nothing connects to them."""

import pytest
from backends import Backends
from outside import NXDOMAIN, SERVFAIL, nameserver
from running import running
from slices import MANAGED_BY, SERVICE_NAME, endpoints_in, recording
from waiting import eventually, eventually_equal

from slicekit.controller.builtin.backends.external_spec import ExternalBackend
from slicekit.controller.crd.resources import crd_of

A, B, C, SIX = "192.0.2.1", "192.0.2.2", "192.0.2.3", "2001:db8::1"
OUTSIDE = "198.51.100.1"
ALLOWED = "--allow-cidr=192.0.2.0/24,2001:db8::/32"


@pytest.fixture(scope="module")
def zone():
    with nameserver() as zone:
        yield zone


def controller(cluster, zone, identity, *flags):
    return running(
        cluster,
        "--enable=external-backends",
        "--no-leader-elect",
        f"--identity={identity}",
        f"--nameserver=127.0.0.1:{zone.port}",
        *flags,
    )


@pytest.fixture(scope="module")
def identity(cluster, zone):
    cluster.api.apply(crd_of(ExternalBackend))
    with controller(cluster, zone, "external.example.com", ALLOWED):
        yield "external.example.com"


@pytest.fixture
def backends(cluster, namespace, identity):
    return Backends(cluster, namespace, ExternalBackend, identity)


def ports_of(backends):
    return [
        [(port["name"], port["port"], port["protocol"]) for port in each["ports"]]
        for each in backends.slices()
    ]


def test_addresses_are_published_in_their_families_and_one_change_is_one_write(backends):
    backends.add_service(ipFamilyPolicy="RequireDualStack")
    backends.add(addresses=[A, f"::ffff:{B}", "2001:DB8:0::1", A])
    status = backends.expect_reason("Published")
    backends.expect(A, B, SIX)
    assert (status["items"], status["slices"]) == (3, 2)
    with recording(backends.cluster, backends.namespace) as writes:
        backends.change(addresses=[A, C, SIX])
        backends.expect(A, C, SIX)
        assert [change for change, _ in writes.take()] == ["MODIFIED"]


def test_a_family_that_the_service_lacks_is_reported(backends):
    backends.add_service()
    backends.add(addresses=[A, SIX])
    backends.expect_reason("WrongAddressFamily", SIX)
    backends.expect(A)


def test_ports_follow_the_service_and_overrides(backends):
    ports = [
        {"name": "dns", "port": 53, "protocol": "UDP"},
        {"name": "sql", "port": 5432, "targetPort": "postgres", "appProtocol": "example.com/sql"},
    ]
    service = backends.add_service(ports=ports)
    backends.add(addresses=[A])
    backends.expect_reason("PortNotResolved", "'postgres'")
    assert ports_of(backends) == [[("dns", 53, "UDP")]]

    backends.change(ports=[{"name": "sql", "port": 6432}])
    eventually_equal(lambda: ports_of(backends), [[("dns", 53, "UDP"), ("sql", 6432, "TCP")]])
    assert backends.slices()[0]["ports"][1]["appProtocol"] == "example.com/sql"

    backends.api.patch(service, {"spec": {"ports": [{"port": 80, "targetPort": 81}]}})
    backends.expect_reason(
        "PortNotFound", "'sql' for spec.ports to override; it has an unnamed one"
    )
    eventually_equal(lambda: ports_of(backends), [[("", 81, "TCP")]])


def test_endpoints_exist_only_while_the_service_can_take_them(backends):
    backends.add(addresses=[A])
    backends.expect_reason("ServiceNotFound", "Service db does not exist")
    service = backends.add_service()
    backends.expect(A)

    backends.api.patch(service, {"spec": {"selector": {"app": "db"}}})
    backends.expect_reason("ServiceHasSelector")
    backends.expect()
    backends.api.patch(service, {"spec": {"selector": None}})
    backends.expect(A)

    backends.api.delete(service)
    backends.expect()
    backends.add_service(type="ExternalName", externalName="db.test")
    backends.expect_reason("ServiceIsExternalName")
    assert backends.slices() == []


def test_slices_carry_only_the_service_labels_that_proxies_read(backends):
    proxy = "service.kubernetes.io/service-proxy-name"
    backends.add_service(clusterIP="None", labels={proxy: "other", "team": "a"})
    backends.add(addresses=[A])
    labels = eventually(backends.slices)[0]["metadata"]["labels"]
    assert (labels[proxy], labels["service.kubernetes.io/headless"]) == ("other", "")
    assert "team" not in labels


def test_backends_of_one_service_add_up_and_can_leave_it(backends):
    backends.add_service()
    backends.add_service("other")
    backends.add(addresses=[A])
    backends.add("second", addresses=[B], ports=[{"name": "http", "port": 9090}])
    backends.expect(A, B)
    assert sorted(ports_of(backends)) == [[("http", 8080, "TCP")], [("http", 9090, "TCP")]]

    backends.change("second", serviceName="other")
    backends.expect(B, service="other")
    backends.expect(A)
    backends.change(controllerName="another.example.com")
    backends.expect()


def test_the_guard_applies_to_addresses_and_to_what_names_resolve_to(backends, zone):
    zone.records["mixed.test"] = [B, "169.254.0.9", "127.0.0.1", f"::ffff:{OUTSIDE}"]
    backends.add_service(ipFamilyPolicy="RequireDualStack")
    backends.add(addresses=[A, OUTSIDE, "::ffff:127.0.0.1"])
    backends.expect_reason("AddressNotAllowed", "127.0.0.1 is loopback")
    backends.expect(A)
    backends.change(addresses=[], dnsNames=["mixed.test"])
    backends.expect_reason("AddressNotAllowed", "(from mixed.test) is loopback")
    backends.expect(B)


def test_names_follow_their_ttls(backends, zone):
    zone.records |= {"quick.test": [A, SIX], "slow.test": [C]}
    zone.ttls["slow.test"] = 600
    backends.add_service(ipFamilyPolicy="RequireDualStack")
    backends.add(dnsNames=["Quick.test.", "slow.test"])
    backends.expect(A, SIX, C)
    zone.records |= {"quick.test": [B], "slow.test": ["192.0.2.9"]}
    backends.expect(B, C)


def test_a_dns_failure_keeps_the_last_addresses_and_holds_up_nothing_else(backends, zone):
    zone.records["flaky.test"] = [A]
    backends.add_service()
    backends.add(dnsNames=["flaky.test"], addresses=[C])
    backends.expect(A, C)

    zone.records["flaky.test"] = NXDOMAIN
    backends.expect_reason("DNSFailed", "flaky.test does not exist")
    backends.change(addresses=[])
    backends.expect(A)

    zone.records["flaky.test"] = [B]
    backends.expect_reason("Published")
    backends.expect(B)


def test_a_removed_address_drains_and_can_come_back(backends):
    backends.add_service()
    backends.add(addresses=[A, B, C], drainSeconds=3600)
    backends.expect(A, B, C)
    backends.change(addresses=[A])
    backends.expect(A, draining=[B, C])
    backends.change(addresses=[A, B], drainSeconds=0)
    backends.expect(A, B)

    with recording(backends.cluster, backends.namespace) as writes:
        backends.change(addresses=[B], drainSeconds=1)
        backends.expect(B)
        assert [len(each["endpoints"]) for _, each in writes.take()] == [2, 1]


def test_a_backend_that_no_controller_serves_says_so(backends):
    (ready,) = backends.add(controllerName="misspelt.example.com")["status"]["conditions"]
    assert (ready["status"], ready["reason"]) == ("Unknown", "Waiting")
    assert "spec.controllerName" in ready["message"]


def test_zones_hostnames_and_labels_reach_the_slices(backends):
    backends.add_service(trafficDistribution="PreferClose")
    first = {"address": A, "zone": "north", "hostname": "db-0"}
    backends.add(endpoints=[first], addresses=[A, B], sliceLabels={"team": "shop"})
    backends.expect_reason("ZoneMissing", f"PreferClose cannot be followed: {B} has no zone")

    backends.change(zone="south")
    backends.expect_reason("Published")
    (only,) = backends.slices()
    assert only["metadata"]["labels"]["team"] == "shop"
    assert {
        (
            each["addresses"][0],
            each["zone"],
            each["hints"]["forZones"][0]["name"],
            each.get("hostname"),
        )
        for each in only["endpoints"]
    } == {(A, "north", "north", "db-0"), (B, "south", "south", None)}

    backends.add("second", addresses=[C])
    backends.expect_reason("ZoneMissing", C, name="second")


def test_srv_records_give_ports_and_priorities(backends, zone):
    def published():
        return {
            (each["addresses"][0], piece["ports"][0]["port"]): each["conditions"]["ready"]
            for piece in backends.slices()
            for each in endpoints_in([piece])
        }

    near, far = [(10, 7001, "a.test"), (10, 7002, "a.test")], [(20, 7003, "b.test")]
    zone.records |= {"_sql._tcp.test": near + far, "a.test": [A], "b.test": [B]}
    backends.add_service(ports=[{"name": "admin", "port": 80}, {"name": "sql", "port": 5432}])
    backends.add(srvNames=[{"name": "_sql._tcp.test", "portName": "sql"}])
    eventually_equal(published, {(A, 7001): True, (A, 7002): True})
    assert {each["ports"][0]["name"] for each in backends.slices()} == {"sql"}
    backends.expect_status(addresses="2/3", healthyAddresses=3)
    zone.records["_sql._tcp.test"] = far
    eventually_equal(published, {(B, 7003): True})


@pytest.mark.parametrize("policy", ["internalTrafficPolicy", "externalTrafficPolicy"])
def test_a_local_traffic_policy_is_reported(backends, policy):
    backends.add_service(type="NodePort", **{policy: "Local"})
    backends.add(addresses=[A])
    backends.expect_reason("LocalTrafficPolicy", f"{policy}: Local")
    backends.expect(A)


def test_what_a_selector_left_behind_is_named_until_it_is_deleted(backends):
    def leave(name, manager):
        labels = {SERVICE_NAME: "db", MANAGED_BY: f"{manager}-controller.k8s.io"}
        metadata = {"name": name, "namespace": backends.namespace, "labels": labels}
        kind = {"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice"}
        body = {"addressType": "IPv4", "endpoints": [{"addresses": [B]}]}
        return backends.api.create(kind | {"metadata": metadata, **body})

    frozen, mirror = leave("frozen", "endpointslice"), leave("mirror", "endpointslicemirroring")
    backends.add_service()
    backends.add(addresses=[A])
    backends.expect_reason("LeftoverEndpoints", "endpoints/db endpointslice/frozen")
    backends.api.delete(mirror)
    backends.expect_reason("LeftoverEndpoints", f"{backends.namespace} endpointslice/frozen")
    backends.api.delete(frozen)
    backends.expect_reason("Published")


def test_restarts(cluster, namespace, zone):
    backends = Backends(cluster, namespace, ExternalBackend, "restarted.example.com")
    zone.records["kept.test"] = [A]
    backends.add_service()
    backends.add(dnsNames=["kept.test"], addresses=[B, C], drainSeconds=3600)
    with controller(cluster, zone, backends.identity, ALLOWED):
        backends.expect(A, B, C)
        backends.change(addresses=[B])
        backends.expect(A, B, draining=[C])
        zone.records["_sql._tcp.kept.test"] = [(1, 7001, "kept.test"), (2, 7002, "kept.test")]
        backends.add_service("srv")
        backends.add("srv", serviceName="srv", srvNames=[{"name": "_sql._tcp.kept.test"}])
        backends.expect_status("srv", addresses="1/2")
        backends.expect_reason("Published", name="srv")

    # With DNS down and a drain under way, nothing is written.
    zone.records["kept.test"] = zone.records["_sql._tcp.kept.test"] = SERVFAIL
    with (
        recording(cluster, namespace) as writes,
        controller(cluster, zone, backends.identity, ALLOWED),
    ):
        backends.expect_reason("DNSFailed")
        backends.expect_reason("DNSFailed", name="srv")
        assert writes.take() == []
        backends.change(addresses=[])
        backends.expect(A, draining=[B, C])

    # Neither a failure nor a drain keeps an address that is no longer allowed.
    backends.change(addresses=[B])
    with controller(cluster, zone, backends.identity):
        backends.expect_reason("AddressNotAllowed", "runs without --allow-cidr")
        backends.expect()

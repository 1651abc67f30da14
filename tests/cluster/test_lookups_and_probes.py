"""The resolver and the prober, against a nameserver and listeners on loopback."""

import asyncio
import socket
import ssl
import subprocess

import pytest
import uvloop
from outside import NXDOMAIN, SERVFAIL, SILENCE, listener, nameserver

from slicekit.controller.builtin.backends.dns.nameserver import Nameserver
from slicekit.controller.builtin.backends.dns.resolution import Names
from slicekit.controller.builtin.backends.dns.resolver import Resolver
from slicekit.controller.builtin.backends.probes.probing import Prober, Socket
from slicekit.controller.builtin.backends.probes.spec import Probe

A, B, SIX = "192.0.2.1", "192.0.2.2", "2001:db8::1"


@pytest.fixture
def zone():
    with nameserver() as zone:
        yield zone


@pytest.fixture
def resolver(zone):
    return Resolver([Nameserver("127.0.0.1", zone.port)])


@pytest.fixture
def names():
    names = Names()
    names.want(["db.test"], [], ["IPv4", "IPv6"])
    return names


@pytest.fixture
def look_up(resolver, names):
    """Asks what is due at a given time. Returns the addresses of db.test, and all failures."""

    async def look_up(now):
        while questions := names.unasked() or names.expired(now):
            names.record(await resolver.ask_all("shop", questions), now)
        return set(names.addresses("db.test")), names.failures

    return look_up


async def test_a_name_is_asked_for_again_when_the_shortest_ttl_of_its_chain_ends(zone, look_up):
    zone.records = {"db.test": "real.test", "real.test": [A, SIX]}
    zone.ttls = {"db.test": 60, "real.test": 300}
    assert await look_up(0) == ({A, SIX}, set())
    zone.records["real.test"] = [B]
    assert await look_up(59) == ({A, SIX}, set())
    assert sorted(zone.asked) == [("db.test", "A"), ("db.test", "AAAA")]
    assert await look_up(60) == ({B}, set())


@pytest.mark.parametrize(("given", "used"), [(0, 1), (45, 45), (86400, 3600)])
async def test_a_ttl_has_bounds(zone, names, look_up, given, used):
    zone.records["db.test"], zone.ttls["db.test"] = [A, SIX], given
    await look_up(0)
    assert names.deadline == used


@pytest.mark.parametrize(
    ("record", "failure"),
    [
        (NXDOMAIN, "does not exist"),
        (SERVFAIL, "got an error from every nameserver"),
        ([], "has no IPv4 or IPv6 address"),
        ([f"192.0.2.{number}" for number in range(101)], "has 101 A records, more than 100"),
    ],
)
async def test_a_failure_keeps_the_last_addresses(zone, look_up, record, failure):
    zone.records["db.test"] = [A, SIX]
    await look_up(0)
    zone.records["db.test"] = record
    assert await look_up(1) == ({A, SIX}, {f"db.test {failure}"})
    zone.records["db.test"] = [B]
    assert await look_up(2) == ({B}, set())


async def test_silence_is_a_failure(zone, look_up, monkeypatch):
    monkeypatch.setattr("slicekit.controller.builtin.backends.dns.resolver._TIMEOUT_SECONDS", 0.1)
    zone.records["db.test"] = SILENCE
    assert await look_up(0) == (set(), {"db.test got no answer in 0.1 s"})


async def test_a_failing_family_does_not_hold_up_the_other(zone, look_up):
    zone.records["db.test"] = [A, SIX]
    await look_up(0)
    zone.records = {"db.test": [B], ("db.test", "AAAA"): SERVFAIL}
    assert await look_up(1) == ({B, SIX}, {"db.test got an error from every nameserver"})


async def test_a_failing_name_is_asked_for_less_and_less_often(zone, look_up):
    asked_at = []
    for now in range(100):
        zone.asked.clear()
        await look_up(now)
        asked_at += [now] if zone.asked else []
    assert asked_at == [0, 1, 3, 7, 15, 31, 61, 91]


async def test_an_answer_too_large_for_udp_arrives_whole(zone, look_up):
    zone.records["db.test"] = [f"192.0.2.{number}" for number in range(100)]
    assert await look_up(0) == (set(zone.records["db.test"]), set())


@pytest.mark.parametrize("count", [8, 100])
async def test_an_answer_that_is_trimmed_in_silence_arrives_whole(zone, look_up, count):
    zone.records["db.test"] = [f"192.0.2.{number}" for number in range(count)]
    zone.trims_like_consul = True
    assert await look_up(0) == (set(zone.records["db.test"]), set())


async def test_a_nameserver_need_not_know_edns(zone, look_up):
    zone.records["db.test"], zone.knows_edns = [A], False
    assert await look_up(0) == ({A}, set())


async def test_bare_aliases_are_followed_but_not_in_a_circle(zone, names, look_up):
    zone.records = {"db.test": "next.test", "next.test": "real.test", "real.test": [A, SIX]}
    zone.ttls = {"db.test": 300, "next.test": 60, "real.test": 300}
    zone.follows_aliases = False
    assert (await look_up(0), names.deadline) == (({A, SIX}, set()), 60)
    zone.records["real.test"] = "db.test"
    assert await look_up(60) == ({A, SIX}, {"db.test leads through more than 8 CNAMEs"})


async def test_the_targets_of_srv_records_are_followed_and_fail_one_by_one(zone, names, look_up):
    records = [(20, 6432, "Far.test"), (10, 5432, "db.test"), (30, 1, "")]
    zone.records = {"_sql._tcp.test": records, "db.test": [A], "Far.test": [B]}
    names.want([], ["_sql._tcp.test."], ["IPv4"])
    assert await look_up(0) == ({A}, {"far.test does not exist"})
    assert names.srv_records("_sql._tcp.test.") == [(10, "db.test", 5432), (20, "far.test", 6432)]
    zone.records["_sql._tcp.test"] = []
    zone.records["far.test"] = [B]
    assert await look_up(1) == ({A}, {"_sql._tcp.test has no SRV target"})


async def failure_of(port, timeout_seconds=10, **settings):
    probe = Probe(timeout_seconds=timeout_seconds, **settings)
    return (await Prober().round("shop", probe, {"only": Socket("127.0.0.1", port)}))["only"]


async def test_tcp_needs_only_a_connection(idle_port):
    with socket.create_server(("127.0.0.1", idle_port)):
        assert await failure_of(idle_port) is None
        unanswered = await failure_of(idle_port, protocol="HTTP", timeout_seconds=0.1)
        assert unanswered == "no answer in 0.1 s"
    for protocol in ("TCP", "HTTP"):
        assert await failure_of(idle_port, protocol=protocol) == "connection refused"


@pytest.mark.parametrize(("status", "failure"), [(204, None), (302, None), (404, "status 404")])
async def test_http_goes_by_the_status_and_follows_no_redirect(
    status, failure, monkeypatch, idle_port
):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{idle_port}")
    with listener() as server:
        server.status = status
        assert await failure_of(server.port, protocol="HTTP") == failure
    assert server.requests == [("/", f"127.0.0.1:{server.port}")]


@pytest.mark.parametrize(
    "path", ["//127.0.0.1:{}/x", "/@127.0.0.1:{}", "/a/../%0d%0aX:%20{}?q=a+b&r=%2F?", "/\\%zz{}"]
)
async def test_path_and_host_stay_text(path):
    with listener() as server, listener() as bystander:
        path = path.format(bystander.port)
        assert await failure_of(server.port, protocol="HTTP", path=path, host="localhost.") is None
    assert (server.requests, bystander.requests) == ([(path, "localhost")], [])


@pytest.fixture
def tls(tmp_path):
    pem = tmp_path / "server.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context


async def test_https_sends_the_host_as_the_server_name(tls):
    names = []
    tls.sni_callback = lambda _, name, __: names.append(name)
    with listener(tls=tls) as secure, listener() as plain:
        assert await failure_of(secure.port, protocol="HTTPS", host="localhost") is None
        assert await failure_of(secure.port, protocol="HTTPS") is None
        assert "the TLS handshake failed" in await failure_of(plain.port, protocol="HTTPS")
    assert names == ["localhost", None]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_demand_for_a_client_certificate_is_a_failure_of_tls(tls, version, run):
    tls.verify_mode, tls.maximum_version = ssl.CERT_REQUIRED, version
    with listener(tls=tls) as server:
        assert "TLS" in run(failure_of(server.port, protocol="HTTPS"))


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        (b"HTTP/1.1 200 OK\r\nSet-Cookie: " + b"a" * 9000 + b"\r\n\r\n", None),
        (b"HTTP/1.1 200 OK\r\n" + b"A: " + b"a" * 200_000 + b"\r\n\r\n", None),
        (b"HTTP/1.1 200 OK\r\n" + b"A: a\r\n" * 2000 + b"\r\n", None),
        (b"HTTP/1.0 204\nbad header\n\n", None),
        (b"HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\nHTTP/1.1 200 OK\r\n\r\n", None),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 503 private words\r\n\r\n", "status 503"),
        (b"SSH-2.0-private-banner\r\n\r\n", "the answer is not HTTP"),
        (b"a" * 200_000, "the answer is not HTTP"),
        (b"", "the server closed the connection without an answer"),
    ],
    ids=lambda each: str(each)[:30],
)
async def test_only_the_status_counts_and_what_a_server_says_is_not_repeated(answer, failure):
    async def greet(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1") as server:
        assert await failure_of(server.sockets[0].getsockname()[1], protocol="HTTP") == failure

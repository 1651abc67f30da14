"""The resolver and the prober, against a nameserver and listeners on loopback."""

import asyncio
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import uvloop
from grpc_health.v1.health import HealthServicer
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import add_HealthServicer_to_server
from outside import NXDOMAIN, SERVFAIL, SILENCE, listener, nameserver

from slicekit.controller.builtin.backends.dns.nameserver import Nameserver
from slicekit.controller.builtin.backends.dns.resolution import Names
from slicekit.controller.builtin.backends.dns.resolver import Resolver
from slicekit.controller.builtin.backends.probes.checks import check
from slicekit.controller.builtin.backends.probes.spec import Header, Probe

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
    asked_at, zone.records["db.test"] = [], SERVFAIL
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


async def test_an_answer_that_may_be_cut_takes_no_record_away_for_a_time(zone, look_up):
    whole = zone.records["db.test"] = [f"192.0.2.{number}" for number in range(100)]
    zone.trims_like_consul = True
    await look_up(0)
    zone.has_tcp = False
    for now in range(1, 11):
        assert await look_up(now) == (set(whole), set())
    assert 20 < len((await look_up(200))[0]) < 100


async def test_an_srv_target_of_a_dot_ends_the_service_at_once(zone, names, look_up):
    zone.records = {"_sql._tcp.test": [(10, 5432, "db.test")], "db.test": [A]}
    names.want([], ["_sql._tcp.test"], ["IPv4"])
    assert await look_up(0) == ({A}, set())
    zone.records["_sql._tcp.test"] = [(0, 0, "")]
    assert await look_up(1) == (set(), set())


@pytest.mark.parametrize(("count", "failures"), [(180, 0), (1001, 1)])
async def test_a_pool_is_followed_up_to_the_limit(zone, names, look_up, count, failures):
    names.want([], ["_sql._tcp.test"], ["IPv4"])
    zone.records = {"_sql._tcp.test": [(1, n + 1, "db.test") for n in range(count)], "db.test": [A]}
    assert len((await look_up(0))[1]) == failures
    assert len(names.srv_records("_sql._tcp.test")) == min(count, 1000)


async def test_a_name_exists_if_one_family_does(zone, look_up):
    zone.records = {"db.test": [A], ("db.test", "AAAA"): NXDOMAIN}
    assert await look_up(0) == ({A}, set())


async def result_of(port, timeout_seconds=10, **settings):
    return await check(Probe(timeout_seconds=timeout_seconds, **settings), "127.0.0.1", port)


async def failure_of(port, **settings):
    return (await result_of(port, **settings)).failure


async def talk(pieces, *, closes=True, tls=None, **settings):
    """The result against a server that answers in pieces, what it got, and if it sent them all."""
    heard, ended = [], asyncio.get_running_loop().create_future()

    async def answer(reader, writer):
        heard.append(await reader.read(1000))
        for piece in pieces:
            await asyncio.sleep(0.02)
            if reader.at_eof():
                break
            writer.write(piece)
        ended.set_result(not reader.at_eof())
        if not closes:
            await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", ssl=tls) as server:
        result = await result_of(server.sockets[0].getsockname()[1], **settings)
        return result, await ended, heard[0]


UNEXPECTED = "the reply does not have the expected text"


@pytest.mark.parametrize(
    ("pieces", "closes", "result"),
    [
        ([b"+OK\r\nrole:ma", b"ster\r\n"], False, (None, False)),
        ([b"+OK\r\nrole:slave\r\n"], True, (UNEXPECTED, False)),
        ([b"+OK\r\nrole:slave\r\n"], False, (UNEXPECTED, False)),
        ([b"x" * 20_000 + b"role:master"], True, (UNEXPECTED, False)),
        ([], False, ("no answer in 0.5 s", True)),
    ],
)
async def test_text_is_sent_and_expected(pieces, closes, result):
    probe = {"send": "INFO\r\n", "expect": "role:master", "timeout_seconds": 0.5}
    assert await talk(pieces, closes=closes, **probe) == (result, True, b"INFO\r\n")


@pytest.mark.parametrize(
    "pieces",
    [
        [b"HTTP/1.1 429 Standby\r\nContent-Length: 7\r\n\r\nsta", b"ndby"],
        [
            b"HTTP/1.1 429 Standby\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nsta\r\n",
            b"4\r\nndby\r\n0\r\n\r\n",
        ],
    ],
)
@pytest.mark.parametrize(
    ("settings", "failure"),
    [
        ({}, "status 429"),
        ({"status_codes": (429,), "expect": "standby"}, None),
        ({"status_codes": (429,), "expect": "Standby"}, UNEXPECTED),
    ],
)
async def test_a_body_in_pieces_is_read_to_its_end(pieces, settings, failure):
    headers = (Header(name="user-agent", value="ours"),)
    result, was_read, request = await talk(
        pieces, closes=False, protocol="HTTP", headers=headers, **settings
    )
    assert (result.failure, was_read) == (failure, True)
    assert request.lower().count(b"user-agent: ") == request.count(b"user-agent: ours") == 1


async def test_grpc_asks_the_health_service():
    health, server = HealthServicer(), grpc.server(ThreadPoolExecutor(1))
    add_HealthServicer_to_server(health, server)
    health.set("down", HealthCheckResponse.NOT_SERVING)
    bare = grpc.server(ThreadPoolExecutor(1))
    port, bare_port = (each.add_insecure_port("127.0.0.1:0") for each in (server, bare))
    server.start()
    bare.start()
    try:
        headers = (Header(name="X-Token", value="a"),)
        assert await failure_of(port, protocol="GRPC", headers=headers) is None
        assert "not SERVING" in await failure_of(port, protocol="GRPC", service="down")
        assert "does not know" in await failure_of(port, protocol="GRPC", service="other")
        assert "no gRPC health service" in await failure_of(bare_port, protocol="GRPC")
    finally:
        server.stop(0)
        bare.stop(0)
    result, *_ = await talk([b"HTTP/1.1 400 private words\r\n\r\n"], protocol="GRPC")
    assert result.failure == "the answer is not gRPC"


async def test_tcp_needs_only_a_connection(idle_port):
    with socket.create_server(("127.0.0.1", idle_port)):
        assert await failure_of(idle_port) is None
        unanswered = await failure_of(idle_port, protocol="HTTP", timeout_seconds=0.1)
        assert unanswered == "no answer in 0.1 s"
    for protocol, is_silence in ("TCP", False), ("HTTP", True):
        assert await result_of(idle_port, protocol=protocol) == ("connection refused", is_silence)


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


async def test_plain_tls_reaches_a_server_that_has_only_old_suites(tls):
    tls.maximum_version = ssl.TLSVersion.TLSv1_2
    tls.set_ciphers("ECDHE-ECDSA-AES128-SHA")
    with listener(tls=tls) as secure, listener() as plain:
        assert await failure_of(secure.port, protocol="TLS") is None
        assert "the TLS handshake failed" in await failure_of(plain.port, protocol="TLS")
    result, *_ = await talk([b"+PONG"], tls=tls, protocol="TLS", send="PING", expect="PONG")
    assert result.failure is None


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

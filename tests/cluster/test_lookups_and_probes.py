"""The resolver and the prober, against a nameserver and listeners on loopback."""

import asyncio
import socket
import ssl
import subprocess
from ipaddress import ip_address

import pytest
from outside import NXDOMAIN, SERVFAIL, SILENCE, listener, nameserver

from slicekit.controller.builtin import probing, resolution
from slicekit.controller.builtin.external_spec import Probe
from slicekit.controller.builtin.nameserver import Nameserver
from slicekit.controller.builtin.resolution import Names, Question, Resolver
from slicekit.controller.localcluster.processes import free_ports

A, B, SIX = "192.0.2.1", "192.0.2.2", "2001:db8::1"
LOOPBACK = ip_address("127.0.0.1")


@pytest.fixture
def zone():
    with nameserver() as zone:
        yield zone


@pytest.fixture
def resolver(zone):
    return Resolver([Nameserver("127.0.0.1", zone.port)])


class Clock:
    now = 0

    def monotonic(self):
        return self.now


@pytest.fixture
def look_up(resolver, monkeypatch):
    """Refreshes db.test at a given time. Returns its addresses and its failures."""
    clock, names = Clock(), Names(resolver)
    monkeypatch.setattr(resolution, "time", clock)

    async def look_up(now):
        clock.now = now
        await names.refresh(["db.test"], ["IPv4", "IPv6"])
        return set(map(str, names.addresses)), names.failures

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
async def test_a_ttl_has_bounds(zone, resolver, given, used):
    zone.records["db.test"], zone.ttls["db.test"] = [A], given
    assert (await resolver.ask(Question("db.test", "IPv4"))).ttl == used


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
    monkeypatch.setattr(resolution, "_TIMEOUT_SECONDS", 0.1)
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


async def failure_of(port, timeout_seconds=10, **settings):
    probe = Probe(timeout_seconds=timeout_seconds, **settings)
    return (await probing.Prober().round(probe, [LOOPBACK], port))[LOOPBACK]


async def test_tcp_needs_only_a_connection():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        assert await failure_of(port) is None
        assert await failure_of(port, protocol="HTTP", timeout_seconds=0.1) == "no answer in 0.1 s"
    for protocol in ("TCP", "HTTP"):
        assert await failure_of(port, protocol=protocol) == "connection refused"


@pytest.mark.parametrize(("status", "failure"), [(204, None), (302, None), (404, "status 404")])
async def test_http_goes_by_the_status_and_follows_no_redirect(status, failure, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_ports(1)[0]}")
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


async def test_https_sends_the_host_as_the_server_name(tmp_path):
    pem = tmp_path / "server.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True)
    tls, names = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(pem)
    tls.sni_callback = lambda _, name, __: names.append(name)
    with listener(tls=tls) as secure, listener() as plain:
        assert await failure_of(secure.port, protocol="HTTPS", host="localhost") is None
        assert await failure_of(plain.port, protocol="HTTPS") == "the TLS handshake failed"
    assert names == ["localhost"]


async def test_what_a_server_says_is_not_repeated():
    async def greet(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"SSH-2.0-private-banner\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        assert await failure_of(port, protocol="HTTP") == "the answer is not HTTP"


@pytest.mark.parametrize(("backends", "most"), [(1, 3), (3, 5)])
async def test_probes_under_way_are_bounded_for_each_backend_and_in_all(
    backends, most, monkeypatch
):
    monkeypatch.setattr(probing, "MAX_PER_BACKEND", 3)
    monkeypatch.setattr(probing, "MAX_IN_ALL", 5)
    held, counts, is_full = set(), [], asyncio.Event()

    async def answer(reader, writer):
        held.add(writer)
        counts.append(len(held))
        if len(held) == most:
            asyncio.get_running_loop().call_later(0.05, is_full.set)  # Room for any that exceed it.
        await reader.readuntil(b"\r\n\r\n")
        await is_full.wait()
        held.remove(writer)
        writer.write(b"HTTP/1.0 200 OK\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        prober, port = probing.Prober(), server.sockets[0].getsockname()[1]
        probe = Probe(protocol="HTTP", timeout_seconds=10)
        await asyncio.gather(*(prober.round(probe, [LOOPBACK] * 8, port) for _ in range(backends)))
    assert (len(counts), max(counts)) == (8 * backends, most)

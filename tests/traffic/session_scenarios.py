"""Clients that stay with one Pod, until a busy controller removes its terminating endpoint."""

import http.client
import socket
import socketserver
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from isolated import PORT
from outside import serving
from slices import slices_of
from waiting import eventually_equal

from slicekit.controller.testing import pod, pod_status, service
from tests.traffic.clients import expose
from tests.traffic.consumers import NODES, TRAEFIK_PORT
from tests.traffic.publishers import WEB, addresses

OLD, NEW, OTHER = addresses(3, subnet=9)
PORTS = [
    {"name": "http", "port": 80, "targetPort": PORT},
    {"name": "udp", "port": 80, "targetPort": PORT, "protocol": "UDP"},
]
STICKY = {"traefik.ingress.kubernetes.io/service.sticky.cookie": "true"}


@contextmanager
def udp_flow(consumers, target, machines):
    """Yields a function that asks through kube-proxy, always from the same port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            if (address := self.server.server_address[0]) in machines.alive:
                self.request[1].sendto(address.encode(), self.client_address)

    def ask():
        flow.send(b"who")
        return flow.recv(100).decode()

    with ExitStack() as stack:
        for address in (OLD, NEW):
            stack.enter_context(serving(socketserver.UDPServer((address, PORT), Handler)))
        with ThreadPoolExecutor(1, initializer=consumers.enter, initargs=[min(NODES)]) as node:
            flow = stack.enter_context(node.submit(socket.socket, type=socket.SOCK_DGRAM).result())
        flow.settimeout(5)
        flow.connect((target.cluster_ip, 80))
        yield ask


@contextmanager
def sticky_session(_, target, __):
    """Yields a function that asks through Traefik, with the cookie that it was last given."""
    headers = {"Host": target.host}

    def ask():
        with closing(http.client.HTTPConnection("127.0.0.1", TRAEFIK_PORT, timeout=10)) as client:
            client.request("GET", "/", headers=headers)
            response = client.getresponse()
            if cookie := response.getheader("Set-Cookie"):
                headers["Cookie"] = cookie.partition(";")[0]
            return response.read().decode()

    yield ask


class Churn:
    """Another Service, whose urgent changes keep the controller busy and show how far it is."""

    def __init__(self, here):
        self._here, self._is_ready, labels = here, True, {"app": "other"}
        here.api.create(service("other", here.name, selector=labels))
        self._pod = here.api.create(pod("other", here.name, OTHER, labels=labels, node=min(NODES)))

    def flip(self, times):
        for _ in range(times):
            self._is_ready = not self._is_ready
            self._here.api.patch(self._pod, pod_status(ready=self._is_ready), subresource="status")
            eventually_equal(self._published, self._is_ready)

    def _published(self):
        (child,) = slices_of(self._here.cluster, self._here.name, "other")
        return child["endpoints"][0]["conditions"]["ready"]


@pytest.mark.parametrize("session", [udp_flow, sticky_session])
def test_a_session_leaves_a_pod_as_soon_as_it_is_gone(here, clients_of, session):
    target = expose(here.api, "web", here.name, selector=WEB, ports=PORTS, annotations=STICKY)
    churn, consumers = Churn(here), clients_of.args[0]
    here.start_pods([OLD])
    with (
        here.replica(enable=["services"]),
        clients_of([target]) as clients,
        session(consumers, target, here.machines) as ask,
    ):
        assert ask() == OLD
        here.start_pods([NEW])
        here.delete_pods([OLD], grace_period=3600)
        here.wait_until_ready([NEW], "web")
        clients.expect([NEW])
        assert [ask() for _ in range(5)] == [OLD] * 5
        churn.flip(3)
        here.machines.alive.remove(OLD)
        here.delete_pods([OLD])
        churn.flip(2)  # These came later, so they overtake the removal only if that is put off.
        clients.catch_up()
        assert ask() == NEW

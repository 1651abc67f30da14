"""Reserved ports, as the kernel treats them."""

import socket
from contextlib import ExitStack, closing

import pytest

from slicekit.controller.localcluster.ports import reserved_port
from slicekit.controller.localcluster.processes import Nursery


def test_no_listener_or_connection_is_given_a_reserved_port():
    # Without reservations, some of so many sockets would be all but sure to get one of them.
    given = set()
    with ExitStack() as stack:
        reserved = {stack.enter_context(reserved_port()) for _ in range(200)}
        for _ in range(2000):
            with socket.create_server(("127.0.0.1", 0)) as server:
                client = socket.create_connection(server.getsockname())
                given |= {server.getsockname()[1], client.getsockname()[1]}
            client.close()  # The server's end has reset it, so no port lingers in TIME_WAIT.
    assert len(reserved) == 200
    assert not reserved & given


def test_a_port_is_kept_while_its_server_restarts_and_freed_with_the_nursery():
    with socket.socket() as bystander:
        with closing(Nursery()) as nursery:
            address = ("127.0.0.1", nursery.reserve_port())
            for _ in range(2):
                socket.create_server(address).close()
                with pytest.raises(ConnectionRefusedError):
                    socket.create_connection(address)
                with pytest.raises(OSError, match="already in use"):
                    bystander.bind(address)
        bystander.bind(address)

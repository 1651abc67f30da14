"""For tests that run in a network namespace of their own, and play the machines in it."""

import http.server
import json
import os
import socket
import socketserver
import struct
import subprocess
from contextlib import contextmanager

from outside import serving

PORT = 8080
PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
"""`ip` and `nft` are not on an ordinary user's path."""


def ip(arguments, *prefix):
    subprocess.run([*prefix, "ip", *arguments.split()], env={"PATH": PATH}, check=True)


def claim_networks(*networks):
    """Makes every address of `networks` local. It refuses to touch a real machine's network."""
    is_ours = os.getpid() == 1 and [name for _, name in socket.if_nameindex()] == ["lo"]
    assert is_ours, "these tests need namespaces of their own; run them with make"
    ip("link set lo up")
    for network in networks:
        ip(f"route add local {network} dev lo")


class Machines(socketserver.ThreadingTCPServer):
    """One HTTP server that plays every address, and answers with the one that was called."""

    allow_reuse_address = True
    request_queue_size = 1024

    def __init__(self):
        super().__init__(("0.0.0.0", PORT), _Handler)
        self.alive = set()
        """The others reset each connection."""
        self.failing = set()
        """These answer 503 on `/health`, and still serve every other path."""

    def process_request(self, request, client):
        if request.getsockname()[0] in self.alive:
            super().process_request(request, client)
        else:
            request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            request.close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        address = self.connection.getsockname()[0]
        is_failing = self.path == "/health" and address in self.server.failing
        self.send_response(503 if is_failing else 200)
        self.end_headers()
        self.wfile.write(address.encode())

    def log_message(self, *_):
        pass


@contextmanager
def inventory(machines):
    """The HTTP API that the README's controller polls. Yields the variable that names it."""

    class Handler(_Handler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(machines()).encode())

    with serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)) as server:
        yield {"INVENTORY_URL": f"http://127.0.0.1:{server.server_address[1]}/"}

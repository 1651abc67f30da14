"""Proxies on loopback, HTTP and SOCKS5, that lead to one local port whatever they are asked for."""

import base64
import select
import socket
import socketserver
from contextlib import suppress

from outside import serving


class _Handler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        login = self._socks() if self.rfile.read(1) == b"\x05" else self._http()
        self.server.logins.append(login)
        with socket.create_connection(("127.0.0.1", self.server.target)) as far, suppress(OSError):
            other = {far: self.request, self.request: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)

    def _http(self):
        login = ""
        while line := self.rfile.readline().strip():
            if line.lower().startswith(b"proxy-authorization:"):
                login = base64.b64decode(line.split()[-1]).decode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return f"http {login}".strip()

    def _socks(self):
        login = ""
        if 2 in self._counted():
            self.wfile.write(b"\x05\x02")
            self.rfile.read(1)
            login = f"{self._counted().decode()}:{self._counted().decode()}"
            self.wfile.write(b"\x01\x00")
        else:
            self.wfile.write(b"\x05\x00")
        is_name = self.rfile.read(4)[3] == 3
        self._counted() if is_name else self.rfile.read(4)
        self.rfile.read(2)
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        return f"socks {login}".strip()

    def _counted(self):
        return self.rfile.read(self.rfile.read(1)[0])


def tunnel(target):
    """A server whose `logins` has the protocol, user and password of each connection."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler)
    server.target, server.logins, server.block_on_close = target, [], False
    return serving(server)

"""Servers that stand for the world outside a cluster: a nameserver and an HTTP listener."""

import errno
import http.server
import socket
import socketserver
import threading
from contextlib import contextmanager

import dns.message
import dns.query
import dns.rcode
import dns.rdatatype
import dns.rrset

SERVFAIL, NXDOMAIN, SILENCE = dns.rcode.SERVFAIL, dns.rcode.NXDOMAIN, None


@contextmanager
def serving(server):
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


class Zone:
    """`records` maps a name to addresses, to another name, or to a way of failing.

    A key such as `("db.test", "AAAA")` is for that type alone. An SRV record is a tuple of its
    priority, port and target.
    """

    def __init__(self, port):
        self.port = port
        self.records = {}
        self.ttls = {}
        self.asked = []
        self.follows_aliases = True
        self.knows_edns = True
        self.trims_like_consul = False
        self.has_tcp = True

    def reply(self, query):
        name = query.question[0].name.to_text(omit_final_dot=True)
        kind = dns.rdatatype.to_text(query.question[0].rdtype)
        self.asked.append((name, kind))
        reply = dns.message.make_response(query)

        if query.edns >= 0 and not self.knows_edns:
            reply.set_rcode(dns.rcode.FORMERR)
            return reply

        def add(name, kind, *values):
            ttl = self.ttls.get(name, 1)
            reply.answer.append(dns.rrset.from_text(f"{name}.", ttl, "IN", kind, *values))

        while isinstance(
            found := self.records.get((name, kind), self.records.get(name, NXDOMAIN)), str
        ):
            add(name, "CNAME", f"{found}.")
            name = found
            if not self.follows_aliases:
                return reply
        if found is SILENCE:
            return None
        if not isinstance(found, list):
            reply.set_rcode(found)
        elif kind == "SRV":
            if found:
                add(name, kind, *(f"{rank} 1 {port} {target}." for rank, port, target in found))
        elif addresses := [each for each in found if (":" in each) == (kind == "AAAA")]:
            add(name, kind, *addresses)
        return reply


@contextmanager
def nameserver():
    """A Zone, served on loopback over UDP, and over TCP for answers that UDP cannot hold."""

    def over_udp(request, client, _):
        data, sock = request
        query = dns.message.from_wire(data)
        if reply := zone.reply(query):
            size = max(512, query.payload)
            if zone.trims_like_consul and reply.answer:
                (found,) = reply.answer
                fitting = 3 if size == 512 else size // (len(str(found.name)) + 15)
                reply.answer = [dns.rrset.from_rdata_list(found.name, 1, list(found)[:fitting])]
            sock.sendto(reply.to_wire(max_size=size, prefer_truncation=True), client)

    def over_tcp(sock, *_):
        reply = zone.reply(dns.query.receive_tcp(sock)[0])
        if zone.has_tcp:
            dns.query.send_tcp(sock, reply.to_wire(max_size=65535))

    udp, tcp = _on_one_port(over_udp, over_tcp)
    zone = Zone(tcp.server_address[1])
    with serving(udp), serving(tcp):
        yield zone


def _on_one_port(over_udp, over_tcp):
    """The kernel finds a port that is free for one protocol, and it may be taken for the other."""
    while True:
        tcp = socketserver.TCPServer(("127.0.0.1", 0), over_tcp)
        try:
            return socketserver.UDPServer(tcp.server_address, over_udp), tcp
        except OSError as error:
            tcp.server_close()
            if error.errno != errno.EADDRINUSE:
                raise


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.requestline.split()[1], self.headers["Host"]))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class _Listener(http.server.ThreadingHTTPServer):
    def __init__(self, address, port):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), _Handler)
        self.port = self.server_address[1]
        self.status = 200
        self.requests = []
        """The path and Host of each."""

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # HTTPServer's own looks the address up in DNS.


def listener(address="127.0.0.1", port=0, tls=None):
    """An HTTP server that answers with its `status`, and keeps its `requests`."""
    server = _Listener(address, port)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    return serving(server)

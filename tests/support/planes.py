"""A control plane whose etcd can be restored, and which can have a second, lagging API server."""

import shutil
import socket
import socketserver
import threading
from contextlib import closing, contextmanager, suppress

from waiting import eventually

from slicekit.controller.localcluster.processes import kill
from slicekit.controller.testing import Admin, ControlPlane, Refused


class FragilePlane(ControlPlane):
    def snapshot(self):
        with self._etcd_stopped() as data:
            shutil.copytree(data, data.with_name("snapshot"))
        eventually(self._is_ready)

    def restore(self):
        """As Kubernetes prescribes: the API server is down meanwhile."""
        self.stop_apiserver()
        with self._etcd_stopped() as data:
            shutil.rmtree(data)
            data.with_name("snapshot").rename(data)
        self.start_apiserver()

    @contextmanager
    def second_apiserver(self):
        """Its URL, and an Event. While that is clear, it hears nothing from etcd."""
        port = self._nursery.reserve_port()
        url = f"https://127.0.0.1:{port}"
        with _relay(self._etcd_port) as (etcd_port, is_open):
            own = [f"--etcd-servers=http://127.0.0.1:{etcd_port}", f"--secure-port={port}"]
            replaced = tuple(flag.partition("=")[0] for flag in own)
            shared = [flag for flag in self._apiserver_flags() if not flag.startswith(replaced)]
            server = self._spawn("kube-apiserver", *shared, *own)
            try:
                with closing(Admin(url, self.ca_file, self.token)) as api:
                    eventually(lambda: _is_ready(api))
                yield url, is_open
            finally:
                kill(server)

    @contextmanager
    def _etcd_stopped(self):
        self._etcd.terminate()  # Without fsync, only a clean stop leaves whole files.
        self._etcd.wait()
        yield self._nursery.folder / "etcd"
        self._etcd = self._spawn("etcd", *self._etcd.args[1:])


def _is_ready(api):
    with suppress(OSError, Refused):
        return api.request("GET", "/readyz")


@contextmanager
def _relay(port):
    is_open = threading.Event()
    is_open.set()

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                is_open.wait()
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as etcd:
                threading.Thread(target=pump, args=(etcd, self.request), daemon=True).start()
                pump(self.request, etcd)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_address[1], is_open
        finally:
            is_open.set()
            server.shutdown()

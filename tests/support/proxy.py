"""A loopback proxy between slicekit and the test's API server, which misbehaves on request."""

import asyncio
import json
import ssl
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web
from yarl import URL

FAULTS = ("stall", "reset", "lose-reply", "429", "500")
_FORWARDED = ("Authorization", "Content-Type")


class Proxy:
    """It speaks plain HTTP, so that it can choose a fault for each request."""

    def __init__(self, cluster):
        self.fault_for = lambda method, path: None
        """Gives one of FAULTS, "late-reply", or None."""
        self.server_for = lambda url: None
        """Gives the URL of another API server of the same cluster, or None."""
        self.stall_seconds = 1.5
        self.faults = Counter()
        self.statuses = Counter()
        self.last_token = None
        self.port = None
        self._cluster = cluster
        self._watches = {}
        self._silenced = set()

    def write_kubeconfig(self, path, token_file, namespace):
        context = {"cluster": "proxy", "user": "proxy", "namespace": namespace}
        config = {
            "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": f"http://127.0.0.1:{self.port}"}}],
            "users": [{"name": "proxy", "user": {"tokenFile": str(token_file)}}],
            "contexts": [{"name": "proxy", "context": context}],
        }
        path.write_text(json.dumps(config))
        return path

    def silence_watches(self, plural):
        """Open watches deliver nothing more, as on a connection that died. Returns how many."""
        chosen = {each for each, path in self._watches.copy().items() if path.endswith(plural)}
        self._silenced |= chosen
        return len(chosen)

    def reset_watches(self):
        for transport in self._watches.copy():
            self._loop.call_soon_threadsafe(transport.abort)

    async def serve(self, started, stopping):
        self._loop = asyncio.get_running_loop()
        tls = ssl.create_default_context(cafile=self._cluster.ca_file)
        connector = aiohttp.TCPConnector(ssl=tls, limit=0)
        timeout = aiohttp.ClientTimeout()
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as self._session:
            server = web.Server(self._handle, handler_cancellation=True, access_log=None)
            runner = web.ServerRunner(server, shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.port = runner.addresses[0][1]
            started.set()
            await asyncio.to_thread(stopping.wait)
            await runner.cleanup()

    async def _handle(self, request):
        transport = request.transport
        self.last_token = request.headers.get("Authorization", "").partition(" ")[2]
        if fault := self.fault_for(request.method, request.path):
            self.faults[fault] += 1
        if fault in ("429", "500"):
            headers = {"Retry-After": "1"} if fault == "429" else {}
            return web.Response(status=int(fault), text="the proxy says no", headers=headers)
        if fault == "stall":
            await asyncio.sleep(self.stall_seconds)
        if fault != "reset":
            with suppress(aiohttp.ClientError, ConnectionError):
                async with await self._forward(request) as reply:
                    self.statuses[reply.status] += 1
                    if fault == "late-reply":
                        await asyncio.sleep(self.stall_seconds)
                    if fault != "lose-reply":
                        return await self._relay(request, reply)
        transport.abort()
        return web.Response()

    async def _forward(self, request):
        server = self.server_for(request.rel_url) or self._cluster.url
        return await self._session.request(
            request.method,
            URL(server + request.raw_path, encoded=True),
            data=await request.read() or None,
            headers={name: request.headers[name] for name in _FORWARDED if name in request.headers},
        )

    async def _relay(self, request, reply):
        headers = {"Content-Type": reply.content_type}
        if "watch" not in request.query or not reply.ok:
            return web.Response(status=reply.status, body=await reply.read(), headers=headers)
        transport, stream = request.transport, web.StreamResponse(headers=headers)
        await stream.prepare(request)
        self._watches[transport] = request.path
        try:
            async for chunk in reply.content.iter_any():
                if transport in self._silenced:
                    break
                await stream.write(chunk)
            if transport in self._silenced:
                await asyncio.Event().wait()  # Until the client hangs up.
        finally:
            del self._watches[transport]
            self._silenced.discard(transport)
        return stream


@contextmanager
def proxying(cluster):
    proxy, started, stopping = Proxy(cluster), threading.Event(), threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[proxy.serve(started, stopping)])
    thread.start()
    try:
        assert started.wait(60), "the proxy did not start"
        yield proxy
    finally:
        stopping.set()
        thread.join()


@contextmanager
def proxied(cluster, namespace, folder):
    """A proxy, and the administrator's kubeconfig for it."""
    (folder / "token").write_text(cluster.token)
    with proxying(cluster) as proxy:
        yield proxy, proxy.write_kubeconfig(folder / "kubeconfig", folder / "token", namespace)

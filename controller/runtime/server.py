"""/healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, disable_created_metrics, generate_latest

from slicekit.controller.errors import SlicekitError
from slicekit.controller.runtime.manager import Manager


@asynccontextmanager
async def serving(manager: Manager, host: str, port: int) -> AsyncIterator[None]:
    """An empty `host` means every address."""

    async def health(_: web.Request) -> web.Response:
        return _verdict(manager.stuck())

    async def readiness(_: web.Request) -> web.Response:
        return _verdict(manager.unready())

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    disable_created_metrics()  # type: ignore[no-untyped-call]
    app = web.Application()
    app.add_routes(
        [web.get("/healthz", health), web.get("/readyz", readiness), web.get("/metrics", metrics)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise SlicekitError(
                f"cannot listen on {host}:{port} ({error.strerror}); choose another --listen"
            ) from error
        yield
    finally:
        await runner.cleanup()


def _verdict(complaints: list[str]) -> web.Response:
    return web.Response(
        status=503 if complaints else 200, text="\n".join(complaints or ["ok"]) + "\n"
    )

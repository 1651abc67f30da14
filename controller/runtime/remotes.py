"""Connecting to the clusters that `--remote` names."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager

from slicekit.controller.kube.client import Client, Target, connect


@asynccontextmanager
async def connect_remotes(kubeconfigs: Mapping[str, str]) -> AsyncIterator[dict[str, Client]]:
    async with AsyncExitStack() as stack:
        yield {
            name: await stack.enter_async_context(
                connect(Target(path), retry_reads=False, pinned=False, lazy=True)
            )
            for name, path in kubeconfigs.items()
        }

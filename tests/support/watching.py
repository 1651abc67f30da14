"""The watch layer without an engine, and rights that a test can take away."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager

from slicekit.controller.cache.watches import Watches
from slicekit.controller.kube.client import Target, connect

RBAC = "rbac.authorization.k8s.io"


@asynccontextmanager
async def watching(kubeconfig, namespaces=(), **remote_kubeconfigs):
    async with AsyncExitStack() as stack:

        async def client(path):
            connection = connect(Target(str(path)), retry_reads=False, pinned=path == kubeconfig)
            return await stack.enter_async_context(connection)

        remotes = {name: await client(path) for name, path in remote_kubeconfigs.items()}
        watches = Watches(await client(kubeconfig), namespaces, remotes)
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(watches.run())
            yield watches
            task.cancel()


def open_view(watches, kind, *claims, **options):
    """A view that records its `changes`, as a key and whether it exists, and each `lags_seen`."""
    view = watches.view(
        kind,
        lambda key, old, new: view.changes.append((key, new is not None)),
        lambda: view.lags_seen.extend(view.lags()),
        **options,
    )
    view.changes, view.lags_seen = [], []
    for claim in claims:
        view.acquire(*claim.split("/"))
    return view


async def until(check, timeout=40):
    """`eventually`, for a test that shares its event loop with what it waits for."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        await asyncio.sleep(0.01)
    return result


def grant(cluster, account_namespace, namespace, *rules):
    """Gives rights in `namespace` to the account `reader`. Returns the RoleBinding."""
    common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "reader", "namespace": namespace}}
    cluster.api.apply(common | {"kind": "Role", "rules": list(rules)})
    binding = {
        "kind": "RoleBinding",
        "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "name": "reader", "namespace": account_namespace}],
    }
    return cluster.api.apply(common | binding)

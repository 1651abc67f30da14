"""`slicekit handover`."""

import click
from asyncio_throttle import Throttler

from slicekit.controller.admin.handover import Handover
from slicekit.controller.admin.inventory import Inventory, child_shapes
from slicekit.controller.admin.leases import wait_until_stopped
from slicekit.controller.api.controller import Controller
from slicekit.controller.cli import options, output, selection
from slicekit.controller.cli.eventloop import run_on_uvloop
from slicekit.controller.cli.loading import load_controllers
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.engine.settings import Settings
from slicekit.controller.errors import SlicekitError
from slicekit.controller.kube.client import Target, connect
from slicekit.labels.identity import BUILT_IN_MANAGERS, Identity

_BURST = Settings().burst


def _manager(name: str) -> str:
    return name if name in BUILT_IN_MANAGERS else Identity(name).name


@click.command("handover")
@click.argument("sources", nargs=-1, metavar="[FILE.py or MODULE]...")
@click.option(
    "--from", "giver", type=_manager, metavar="NAME", required=True, help="Their manager now."
)
@click.option(
    "--to", "taker", type=_manager, metavar="NAME", required=True, help="Their next manager."
)
@click.option("--dry-run", is_flag=True, help="Show what would move, and change nothing.")
@options.kubeconfig
@options.context
@options.namespaces
@selection.label_prefix
@options.option(
    "--lease-namespace",
    type=options.NAMESPACE,
    help="Where the Lease of --from is. Default: look in all namespaces.",
)
@options.option(
    "--qps",
    type=click.FloatRange(0),
    default=Settings().qps,
    show_default=True,
    help="Objects to move in a second. 0 lifts the limit.",
)
def command(
    sources: tuple[str, ...],
    giver: str,
    taker: str,
    dry_run: bool,
    kubeconfig: str | None,
    context: str | None,
    namespaces: tuple[str, ...],
    label_prefix: str | None,
    lease_namespace: str | None,
    qps: float,
) -> None:
    """Move children to another identity, in place.

    Either name may also be endpointslice-controller.k8s.io or
    endpointslicemirroring-controller.k8s.io. It moves EndpointSlices, ConfigMaps, Services, and the
    kinds of children in the files that you name.
    """
    if giver == taker:
        raise click.UsageError("--from and --to are the same")
    controllers = load_controllers(sources)

    async def move() -> None:
        async with connect(Target(kubeconfig, context)) as client:
            handover = Handover(
                client=client,
                throttler=Throttler(_BURST, _BURST / qps) if qps else None,
                inventory=Inventory(client, namespaces),
                giver=giver,
                taker=taker,
                key_prefix=label_prefix,
                dry_run=dry_run,
            )
            if dry_run:  # It is wanted most while the giver still runs, so it refuses last.
                await _show(handover, controllers)
            if giver in BUILT_IN_MANAGERS:
                click.echo(f"note: no Lease says whether {giver} runs; it must be off", err=True)
            else:
                await wait_until_stopped(client, giver, namespaces, lease_namespace)
            if not dry_run:
                await _show(handover, controllers)
            if denied := handover.inventory.denied:
                raise SlicekitError(f"more may be left to move: {'; '.join(denied)}")

    run_on_uvloop(move())


async def _show(handover: Handover, controllers: list[Controller]) -> None:
    verb = "would move" if handover.dry_run else "moved"
    moved = left = 0
    owner_kinds = [kind_of(each.owner) for each in controllers]
    async for step in handover.steps(child_shapes(controllers), owner_kinds):
        if step.stays_because:
            left += 1
            output.print_lines([(f"left {step.kind} {step.key}: {step.stays_because}", "yellow")])
        else:
            moved += 1
            output.print_lines([(f"{verb} {step.kind} {step.key}", None)])
    click.echo(f"From {handover.giver} to {handover.taker}: {verb} {moved}, left {left}.")

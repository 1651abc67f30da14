"""`slicekit migrate`."""

import click

from slicekit.controller.builtin.backends.spec import EXTERNAL_BACKEND
from slicekit.controller.cli import options
from slicekit.controller.cli.eventloop import run_on_uvloop
from slicekit.controller.cli.files import objects_in
from slicekit.controller.errors import SlicekitError
from slicekit.controller.install.rendering import as_yaml
from slicekit.controller.kinds import Object
from slicekit.controller.kube.client import Target, connect
from slicekit.controller.kube.discovery import is_served
from slicekit.controller.migration.conversion import convert
from slicekit.controller.migration.legacy import FORMS, Legacy, parse
from slicekit.controller.migration.steps import report
from slicekit.labels.identity import DEFAULT_IDENTITY
from slicekit.labels.text import printable


@click.command("migrate")
@click.argument("paths", nargs=-1, metavar="[FILE or FOLDER]...")
@options.kubeconfig
@options.context
@options.namespaces
@options.option(
    "--identity",
    type=options.IDENTITY,
    metavar="NAME",
    default=DEFAULT_IDENTITY,
    show_default=True,
    help="That of the installation which is to serve the backends.",
)
def command(
    paths: tuple[str, ...],
    kubeconfig: str | None,
    context: str | None,
    namespaces: tuple[str, ...],
    identity: str,
) -> None:
    """Print backends for Endpoints, hand-made slices and ExternalName Services.

    It reads the files, or with none the cluster, and changes nothing. The steps, and whatever
    cannot be carried over, go to standard error.
    """
    namespaces = tuple(dict.fromkeys(namespaces))
    if paths:
        conversions = convert(_from_files(paths, namespaces), identity)
    else:
        objects, existing = run_on_uvloop(_from_cluster(Target(kubeconfig, context), namespaces))
        conversions = convert(objects, identity, existing)
    click.echo(as_yaml(backend for each in conversions for backend in each.backends), nl=False)
    for line in report(conversions, identity):
        click.echo(printable(line), err=True)


def _from_files(paths: tuple[str, ...], namespaces: tuple[str, ...]) -> list[Legacy]:
    found: dict[object, tuple[Legacy, str]] = {}
    for kind, obj, place in objects_in(paths, FORMS):
        try:
            each = parse(kind, obj, namespaces[0] if len(namespaces) == 1 else "")
        except ValueError as error:
            raise SlicekitError(f"{place}: {error}") from None
        if namespaces and each.metadata.namespace not in ("", *namespaces):
            continue
        key = kind, each.metadata.namespace, each.metadata.name
        earlier, there = found.setdefault(key, (each, place))
        if earlier != each:
            raise SlicekitError(f"{place} differs from {there}; give one environment at a time")
    return [each for each, _ in found.values()]


async def _from_cluster(
    target: Target, namespaces: tuple[str, ...]
) -> tuple[list[Legacy], list[Object]]:
    objects, existing = [], []
    async with connect(target) as client:
        has_backends = await is_served(client, EXTERNAL_BACKEND)
        for namespace in namespaces or [""]:
            for kind in FORMS:
                objects += [parse(kind, each) async for each in client.objects(kind, namespace)]
            if has_backends:
                existing += [each async for each in client.objects(EXTERNAL_BACKEND, namespace)]
    return objects, existing

"""`slicekit explain`."""

from collections.abc import Sequence

import click

from slicekit.controller.api.controller import Controller
from slicekit.controller.builtin.backends.spec import BACKENDS, EXTERNAL_BACKEND, POD_BACKEND
from slicekit.controller.cli import options, output
from slicekit.controller.cli.eventloop import run_on_uvloop
from slicekit.controller.cli.loading import load_controllers
from slicekit.controller.cli.logs import start_logging
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.errors import SlicekitError
from slicekit.controller.explaining.explanation import Explanation
from slicekit.controller.explaining.items import explain_items
from slicekit.controller.explaining.reading import Reader
from slicekit.controller.explaining.service import explain_service
from slicekit.controller.kinds import SERVICE, Kind
from slicekit.controller.kube.client import Client, Target, connect
from slicekit.controller.kube.discovery import Discovery
from slicekit.controller.kube.errors import ApiError
from slicekit.labels.syntax import dns_label_problem

_SHORT_NAMES = {"": SERVICE, "svc": SERVICE, "pbe": POD_BACKEND, "ebe": EXTERNAL_BACKEND}


@click.command("explain")
@click.argument("subject", metavar="SERVICE or KIND/NAME")
@click.argument("wanted", required=False, metavar="[ADDRESS, POD or KEY]")
@options.kubeconfig
@options.context
@options.option(
    "--namespace", "-n", type=options.NAMESPACE, help="Where it is. Default: the context's."
)
@options.option(
    "--lease-namespace",
    type=options.NAMESPACE,
    help="Where the controllers' Leases are. Default: look in all namespaces.",
)
@click.option(
    "--controller",
    "sources",
    multiple=True,
    metavar="FILE.py",
    help="The owner's controller, to read all its children and ask its source. Repeatable.",
)
@output.format_option
def command(
    subject: str,
    wanted: str | None,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
    lease_namespace: str | None,
    sources: tuple[str, ...],
    form: str,
) -> None:
    """Show who gets a Service's traffic, and why each other address does not.

    For another owner, show where each item is stored, or why it is not. It only reads.
    """
    start_logging("error")
    controllers = load_controllers(sources)
    kind_name, _, name = subject.rpartition("/")

    async def look() -> Explanation:
        async with connect(Target(kubeconfig, context)) as client:
            reader = Reader(client, namespace or client.credentials.namespace, lease_namespace)
            kind = await _kind(client, kind_name.lower(), controllers)
            if kind in BACKENDS and (backend := await reader.get(kind, name)):
                return explain_service(await reader.scene(backend["spec"]["serviceName"]), wanted)
            if kind.resource != SERVICE.resource or controllers:
                return await explain_items(reader, kind, name, wanted, controllers)
            if problem := dns_label_problem(name):
                raise click.UsageError(f"the Service's name {name!r} {problem}")
            scene = await reader.scene(name)
            if not (scene.service or scene.slices or scene.backends):
                raise SlicekitError(f"there is no Service {name} in namespace {reader.namespace}")
            return explain_service(scene, wanted)

    if not name:
        raise click.UsageError(f"{subject!r} is neither SERVICE nor KIND/NAME")
    explanation = run_on_uvloop(look())
    if form == "json":
        output.print_json(explanation.json())
    else:
        output.print_lines(explanation.lines())


async def _kind(client: Client, text: str, controllers: Sequence[Controller]) -> Kind:
    """From a kind or its plural, with its group after a dot if several groups have it."""
    if text in _SHORT_NAMES:
        return _SHORT_NAMES[text]
    for kind in (SERVICE, *BACKENDS, *(kind_of(each.owner) for each in controllers)):
        if text in (kind.name.lower(), kind.plural, kind.resource):
            return kind
    name, _, group = text.partition(".")
    discovery = Discovery(client)
    found: dict[str, Kind] = {}
    for each in [group] if group else await discovery.groups():
        try:
            for version in await discovery.api_versions(each):
                for kind, _ in await discovery.resources(version):
                    if name in (kind.name.lower(), kind.plural):
                        found.setdefault(each, kind)
        except ApiError:
            if group or not each:  # Another group's aggregated server may well be down.
                raise
        if "" in found:
            return found[""]
    if len(found) > 1:
        choices = " or ".join(kind.resource for kind in found.values())
        raise SlicekitError(f"{text} is ambiguous; give {choices}")
    if not found:
        raise SlicekitError(f"found no kind {text} on the server; give PLURAL.GROUP/NAME")
    return found.popitem()[1]

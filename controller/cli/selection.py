"""The arguments with which `run`, `plan` and `manifests` choose and shape controllers."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from ipaddress import ip_network
from typing import TYPE_CHECKING

import attrs
import click

from slicekit.controller import Controller
from slicekit.controller.builtin.backends.allowlist import Allowlist, Network
from slicekit.controller.builtin.backends.dns.nameserver import Nameserver
from slicekit.controller.builtin.mirroring import mirroring
from slicekit.controller.builtin.services import services
from slicekit.controller.cli import options
from slicekit.controller.cli.loading import load_controllers
from slicekit.labels.identity import DEFAULT_IDENTITY

if TYPE_CHECKING:
    from slicekit.controller.builtin.backends.table import Tables


@attrs.frozen(kw_only=True)
class Choice:
    """The values of `choice_options`."""

    sources: tuple[str, ...]
    enable: tuple[str, ...]
    identity: str
    allow_cidrs: tuple[Network, ...] = ()
    nameservers: tuple[Nameserver, ...] = ()

    @property
    def built_ins(self) -> tuple[str, ...]:
        return self.enable or (() if self.sources else DEFAULT_BUILT_INS)

    @cached_property
    def tables(self) -> "Tables":
        """In which the backends of both kinds are decided together."""
        from slicekit.controller.builtin.backends.spec import CONTROLLER_NAMES
        from slicekit.controller.builtin.backends.table import Tables

        return Tables([k for k, name in CONTROLLER_NAMES.items() if name in self.built_ins])

    def controllers(self) -> list[Controller]:
        built = [BUILT_INS[name](self) for name in self.built_ins]
        return [*built, *load_controllers(self.sources)]


# The backends are imported on use, as they would cost every other process memory and start-up time.


def _pod_backends(choice: Choice) -> Controller:
    from slicekit.controller.builtin.backends.pod_backends import pod_backends

    return pod_backends(choice.identity, Allowlist(choice.allow_cidrs), choice.tables)


def _external_backends(choice: Choice) -> Controller:
    from slicekit.controller.builtin.backends.external_backends import external_backends

    return external_backends(
        choice.identity, Allowlist(choice.allow_cidrs), choice.tables, choice.nameservers
    )


BUILT_INS: dict[str, Callable[[Choice], Controller]] = {
    "services": lambda choice: services(choice.identity),
    "mirroring": lambda choice: mirroring(choice.identity),
    "pod-backends": _pod_backends,
    "external-backends": _external_backends,
}
DEFAULT_BUILT_INS = ("pod-backends", "external-backends")


def _each(parse: Callable[[str], object]) -> Callable[..., tuple[object, ...]]:
    """A callback for an option that may be repeated, or hold several values between commas."""

    def callback(_: click.Context, __: click.Parameter, texts: Iterable[str]) -> tuple[object, ...]:
        words = (word for text in texts for word in text.replace(",", " ").split())
        try:
            return tuple(dict.fromkeys(map(parse, words)))
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    return callback


def _built_in_name(name: str) -> str:
    if name not in BUILT_INS:
        raise ValueError(f"{name!r} is none of {', '.join(BUILT_INS)}")
    return name


_OPTIONS = (
    click.argument("sources", nargs=-1, metavar="[FILE.py or MODULE]..."),
    options.option(
        "--enable",
        multiple=True,
        metavar="NAMES",
        callback=_each(_built_in_name),
        help=f"Built-in controllers, comma-separated: {', '.join(BUILT_INS)}. "
        "Default, with no file either: the two backends.",
    ),
    options.option(
        "--identity",
        type=options.IDENTITY,
        metavar="NAME",
        default=DEFAULT_IDENTITY,
        show_default=True,
        help="The identity of the built-in controllers.",
    ),
    options.option(
        "--allow-cidr",
        "allow_cidrs",
        multiple=True,
        metavar="CIDR",
        callback=_each(partial(ip_network, strict=False)),
        help="A range that backends may name addresses in. Repeatable. Default: none.",
    ),
    options.option(
        "--nameserver",
        "nameservers",
        multiple=True,
        metavar="IP[:PORT]",
        callback=_each(Nameserver.parse),
        help="Where ExternalBackends' names are looked up. Repeatable. Default: as the system.",
    ),
)

max_per_slice = options.option(
    "--max-per-slice",
    type=click.IntRange(1, 1000),
    help="Items in a slice, for every controller. Default: its own; 100 for the built-ins.",
)
label_prefix = options.option(
    "--label-prefix", type=options.DOMAIN, help="Put the per-owner key under this domain."
)


def choice_options(command: options.Command) -> options.Command:
    """Adds the parameters that `Choice(**parameters)` takes."""
    for add in reversed(_OPTIONS):
        command = add(command)
    return command

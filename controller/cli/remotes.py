"""The options that name other clusters."""

from collections.abc import Callable, Iterable, Mapping

import click

from slicekit.controller.cli import options
from slicekit.labels.syntax import dns_label_problem


def _pairs(
    example: str,
) -> Callable[[click.Context, click.Parameter, Iterable[str]], dict[str, str]]:
    def parse(_: click.Context, __: click.Parameter, texts: Iterable[str]) -> dict[str, str]:
        pairs: dict[str, str] = {}
        for text in texts:
            name, _equals, value = text.partition("=")
            if dns_label_problem(name) or not value:
                raise click.BadParameter(f"{text!r} is not like {example}, with a DNS label first")
            if pairs.setdefault(name, value) != value:
                raise click.BadParameter(f"the cluster {name} is given twice")
        return pairs

    return parse


remote = options.option(
    "--remote",
    "remotes",
    multiple=True,
    metavar="NAME=KUBECONFIG",
    callback=_pairs("east=east.kubeconfig"),
    help="Another cluster that owners may take members from. It is only read. Repeatable.",
)
remote_namespaces = options.option(
    "--remote-namespaces",
    multiple=True,
    metavar="NAME=NAMESPACE,...",
    callback=_pairs("east=shop,billing"),
    help="Let only the owners in these namespaces use that cluster. Repeatable. Default: all.",
)


def users_of_remotes(
    remotes: Mapping[str, str], remote_namespaces: Mapping[str, str]
) -> dict[str, frozenset[str]]:
    """From the values of the two options, `Settings.remotes`."""
    users = dict.fromkeys(remotes, frozenset[str]())
    for name, text in remote_namespaces.items():
        if name not in remotes:
            raise click.UsageError(f"--remote-namespaces names {name}, but no --remote does")
        users[name] = frozenset(each.strip() for each in text.split(","))
        for namespace in users[name]:
            if problem := dns_label_problem(namespace):
                raise click.UsageError(f"--remote-namespaces: {namespace!r} {problem}")
    return users

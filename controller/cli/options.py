"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from slicekit.labels.identity import Identity
from slicekit.labels.syntax import dns_label_problem, subdomain_problem

Command = TypeVar("Command", bound=Callable[..., Any])


class _Checked(click.ParamType):  # type: ignore[type-arg]
    """Text that passes one of the checks in `slicekit.labels`."""

    def __init__(self, name: str, problem: Callable[[str], str | None]) -> None:
        self.name = name
        self._problem = problem

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if problem := self._problem(value):
            self.fail(f"{value!r} {problem}", param, ctx)
        return value

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.replace(",", " ").split()


def _identity(name: str) -> str:
    return Identity(name).name


NAMESPACE = _Checked("namespace", dns_label_problem)
DOMAIN = _Checked("domain", subdomain_problem)
IDENTITY = click.types.FuncParamType(_identity)


def option(flag: str, *names: str, **settings: Any) -> Callable[[Command], Command]:
    """A click option that can also be set by its SLICEKIT_* variable."""
    variable = "SLICEKIT_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, show_envvar=True, **settings)


def log_level(default: str) -> Callable[[Command], Command]:
    return option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default=default,
        show_default=True,
        help="With debug, the exceptions of sources have tracebacks.",
    )


kubeconfig = option(
    "--kubeconfig", metavar="FILE", help="Default: as kubectl, else the Pod's service account."
)
context = option("--context", metavar="NAME", help="The kubeconfig context to use.")
node = option(
    "--node",
    type=_Checked("name", subdomain_problem),
    help="Serve only this Node, and hold no Lease: for a process on each Node.",
)
namespaces = option(
    "--namespace",
    "-n",
    "namespaces",
    type=NAMESPACE,
    multiple=True,
    help="Work in this namespace only. Repeatable. Default: all.",
)

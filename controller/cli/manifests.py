"""`slicekit manifests`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import click

from slicekit.controller.api.finalizers import finalizer_of
from slicekit.controller.cli import options, selection
from slicekit.controller.cli import remotes as remote_options
from slicekit.controller.crd.resources import kind_of
from slicekit.controller.install import extras
from slicekit.controller.install.crds import crds
from slicekit.controller.install.image import places_in_image, recipe
from slicekit.controller.install.installation import (
    DEFAULT_NAMESPACE,
    PLACEHOLDER_IMAGE,
    Installation,
)
from slicekit.controller.install.policies import keep_crds_policy, policies
from slicekit.controller.install.rbac import rbac, remote_rbac
from slicekit.controller.install.remotes import kubeconfig_mount, kubeconfig_path, secrets_recipe
from slicekit.controller.install.rendering import as_yaml
from slicekit.controller.install.rights import OPENSHIFT_RIGHT, Right
from slicekit.controller.install.workload import restricted_namespace, workload
from slicekit.controller.kinds import Object
from slicekit.labels.text import printable


def _image(_: click.Context, __: click.Parameter, text: str) -> str:
    if not text or " " in text or not text.isprintable():
        raise click.BadParameter(f"{text!r} is no image name, such as {PLACEHOLDER_IMAGE}")
    return text


def _repeatable(
    flag: str, name: str, form: str, parse: Callable[[str], object], purpose: str
) -> Callable[[options.Command], options.Command]:
    def parse_all(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> object:
        try:
            return tuple(map(parse, texts))
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    return click.option(
        flag, name, multiple=True, metavar=form, callback=parse_all, help=f"{purpose} Repeatable."
    )


@click.command("manifests")
@selection.choice_options
@options.namespaces
@selection.max_per_slice
@selection.label_prefix
@remote_options.remote
@remote_options.remote_namespaces
@click.option(
    "--remote-rbac",
    "remote_rbac_only",
    is_flag=True,
    help="Print only the read-only account to apply in a remote cluster.",
)
@click.option("--crds", "crds_only", is_flag=True, help="Print the CRDs alone.")
@click.option(
    "--image",
    default=PLACEHOLDER_IMAGE,
    callback=_image,
    help="The image that you built and pushed. Default: a placeholder.",
)
@click.option(
    "--install-namespace",
    type=options.NAMESPACE,
    help=f"An existing namespace for the Pods. Default: create `{DEFAULT_NAMESPACE}`.",
)
@click.option(
    "--per-node",
    "is_per_node",
    is_flag=True,
    help="Print a DaemonSet, each of whose Pods serves its own Node, in place of the Deployment.",
)
@click.option("--policies", "has_policies", is_flag=True, help="Add the admission policies.")
@click.option(
    "--no-keep-crds", is_flag=True, help="Leave out the policy that refuses to delete the CRDs."
)
@click.option(
    "--other-writer",
    "other_writers",
    multiple=True,
    metavar="USER",
    help="A user whom the policies let write children too, as for a restore. Repeatable.",
)
@_repeatable(
    "--rule",
    "rules",
    "VERBS:RESOURCE[:NAME]",
    partial(extras.parse_rule, scope="watched"),
    "A further right where the controllers work, such as get,list:jobs.batch.",
)
@_repeatable(
    "--cluster-rule",
    "cluster_rules",
    "VERBS:RESOURCE[:NAME]",
    partial(extras.parse_rule, scope="cluster"),
    "A further right in the whole cluster.",
)
@click.option("--openshift", is_flag=True, help="Grant what OpenShift demands to publish Pods.")
@_repeatable("--env", "variables", "NAME=VALUE", extras.parse_variable, "A variable of the Pods.")
@_repeatable(
    "--secret-env",
    "secret_variables",
    "NAME=SECRET/KEY",
    extras.parse_secret_variable,
    "A variable whose value is in a Secret.",
)
@_repeatable(
    "--secret-mount",
    "mounts",
    "SECRET=/FOLDER",
    extras.parse_secret_mount,
    "A Secret whose keys become files.",
)
def command(
    namespaces: tuple[str, ...],
    max_per_slice: int | None,
    label_prefix: str | None,
    remotes: dict[str, str],
    remote_namespaces: dict[str, str],
    remote_rbac_only: bool,
    crds_only: bool,
    image: str,
    install_namespace: str | None,
    is_per_node: bool,
    has_policies: bool,
    no_keep_crds: bool,
    other_writers: tuple[str, ...],
    rules: tuple[list[Right], ...],
    cluster_rules: tuple[list[Right], ...],
    openshift: bool,
    variables: tuple[Object, ...],
    secret_variables: tuple[Object, ...],
    mounts: tuple[extras.SecretMount, ...],
    **chosen: Any,
) -> None:
    """Print CRDs, the least RBAC and a Deployment for your controllers and the built-in ones."""
    if other_writers and not has_policies:
        raise click.UsageError("--other-writer needs --policies")
    if crds_only and remote_rbac_only:
        raise click.UsageError("give --crds or --remote-rbac, not both")
    remote_users = remote_options.users_of_remotes(remotes, remote_namespaces)
    choice = selection.Choice(**chosen)
    with redirect_stdout(sys.stderr):  # What a user's file prints is no part of the YAML.
        controllers = choice.controllers()
    if crds_only:
        click.echo(as_yaml(crds(controllers)), nl=False)
        return
    install = Installation(
        controllers=tuple(controllers),
        arguments=(
            *_run_arguments(choice, max_per_slice, label_prefix),
            *_remote_arguments(remote_users),
        ),
        ranges=tuple(map(str, choice.allow_cidrs)),
        watched=tuple(dict.fromkeys(namespaces)),
        home=install_namespace or DEFAULT_NAMESPACE,
        image=image,
        is_per_node=is_per_node,
        extra_rights=tuple(chain(*rules, *cluster_rules, [OPENSHIFT_RIGHT] if openshift else [])),
        variables=variables + secret_variables,
        mounts=(*mounts, *(kubeconfig_mount(controllers[0].identity, each) for each in remotes)),
    )
    # A namespace that exists may hold others' Pods, which must not be restricted or deleted.
    own_namespace = [] if install_namespace else [restricted_namespace(install.home)]
    if remote_rbac_only:
        # The built-in controllers come first. Of those, only one can read another cluster.
        names = zip_longest(controllers, choice.built_ins)
        readers = [each for each, name in names if name in (None, "pod-backends")]
        click.echo(as_yaml([*own_namespace, *remote_rbac(install, readers)]), nl=False)
        return
    objects = [
        *crds(controllers),
        *own_namespace,
        *rbac(install),
        *workload(install),
        *([] if no_keep_crds else keep_crds_policy(install)),
        *(policies(install, other_writers) if has_policies else []),
    ]
    for line in chain(recipe(choice.sources), secrets_recipe(install, remotes), _removal(install)):
        click.echo(f"# {printable(line)}")
    click.echo(as_yaml(objects), nl=False)
    if image == PLACEHOLDER_IMAGE:
        click.echo(f"# {image} is a placeholder: build an image and pass --image.", err=True)


def _removal(install: Installation) -> Iterator[str]:
    for each in install.controllers:
        if each.finalize:
            owners, finalizer = kind_of(each.owner).resource, finalizer_of(each.identity)
            yield f"Before you uninstall this, delete the {owners} that it serves. Once it is gone,"
            yield f"they keep the finalizer {finalizer}; `slicekit status` says how to remove that."


def _run_arguments(
    choice: selection.Choice, max_per_slice: int | None, label_prefix: str | None
) -> Iterator[str]:
    places = places_in_image(choice.sources)
    yield from (places.get(source, source) for source in choice.sources)
    if choice.built_ins:
        yield f"--enable={','.join(choice.built_ins)}"
        yield f"--identity={choice.identity}"
    yield from (f"--allow-cidr={network}" for network in choice.allow_cidrs)
    yield from (f"--nameserver={server}" for server in choice.nameservers)
    if max_per_slice:
        yield f"--max-per-slice={max_per_slice}"
    if label_prefix:
        yield f"--label-prefix={label_prefix}"


def _remote_arguments(users: Mapping[str, frozenset[str]]) -> Iterator[str]:
    for name, namespaces in users.items():
        yield f"--remote={name}={kubeconfig_path(name)}"
        if namespaces:
            yield f"--remote-namespaces={name}={','.join(sorted(namespaces))}"

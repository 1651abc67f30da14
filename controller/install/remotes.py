"""Other clusters: their kubeconfigs in the Pods, and the rights to grant there."""

import shlex
from collections.abc import Iterator, Mapping

from slicekit.controller.api.controller import Controller
from slicekit.controller.builtin.backends.grants import GRANTS
from slicekit.controller.builtin.backends.pod_spec import PodBackend
from slicekit.controller.install.extras import SecretMount
from slicekit.controller.install.installation import Installation, name_for
from slicekit.controller.install.rights import Right, reading
from slicekit.controller.kinds import NODE, POD, SECRET, Kind

_FOLDER = "/etc/slicekit/remotes"
_KEY = "kubeconfig"


def kubeconfig_path(remote: str) -> str:
    """In the Pod."""
    return f"{_FOLDER}/{remote}/{_KEY}"


def kubeconfig_mount(identity: str, remote: str) -> SecretMount:
    return SecretMount(f"{name_for(identity)}-remote-{remote}", f"{_FOLDER}/{remote}")


def secrets_recipe(install: Installation, kubeconfigs: Mapping[str, str]) -> Iterator[str]:
    """Lines that tell how to make the Secrets. No credential is ever read or printed here."""
    if not kubeconfigs:
        return
    yield "With --remote-rbac, this command prints the account to create in each remote cluster."
    yield "Put its kubeconfig, with the certificates embedded, in a Secret:"
    for remote, file in kubeconfigs.items():
        secret = kubeconfig_mount(install.identity, remote).secret
        source = shlex.quote(f"--from-file={_KEY}={file}")
        yield f"    kubectl create secret generic {secret} --namespace {install.home} {source}"


def remote_rights(controller: Controller) -> Iterator[Right]:
    for kind in _remote_kinds(controller):
        yield from reading(kind)


def _remote_kinds(controller: Controller) -> list[Kind]:
    """A declaration does not say in which cluster it reads, but Secrets are never assumed."""
    if controller.owner is PodBackend:
        return [POD, NODE, *GRANTS]
    return [*controller.member_kinds, *(kind for kind in controller.reads if kind != SECRET)]

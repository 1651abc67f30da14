"""Where the server is and who we are, and how a Pod finds that out."""

import math
import os
import re
import ssl
from pathlib import Path

import attrs
from yarl import URL

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kube.files import WatchedFiles
from slicekit.controller.kube.proxies import Proxy, proxy_for
from slicekit.controller.kube.tls import certificates_in, verify_as_go_does

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
IN_CLUSTER = "in-cluster"


@attrs.frozen(kw_only=True)
class Credentials:
    server: str = attrs.field(repr=False)
    context: str
    namespace: str
    headers: list[tuple[str, str]] = attrs.field(repr=False)
    """Authorization and impersonation."""
    tls: ssl.SSLContext
    proxy: Proxy | None
    source: str
    """What says who we are, for messages. Empty if nothing does."""
    may_compress: bool = True
    lifetime: float = math.inf
    """Seconds after which to load them again, even if no file has changed."""

    @property
    def shown_server(self) -> str:
        """Without a password that has been taken for a port and a path."""
        return re.sub(r"^(\w+://)?.*@", r"\1", self.server)


NO_CREDENTIALS = Credentials(
    server="",
    context="",
    namespace="",
    headers=[],
    tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    proxy=None,
    source="",
)
"""What a client shows before it has loaded any. No request is made with them."""


def is_in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def from_service_account(files: WatchedFiles, namespace: str = "") -> Credentials:
    """It does without the `kubernetes` package, whose import would be a third of a Pod's start."""
    try:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        server = URL.build(scheme="https", host=host, port=int(port))
        token = files.read(SERVICE_ACCOUNT / "token").decode().strip()
        authority = certificates_in(files.read(SERVICE_ACCOUNT / "ca.crt"))
        if not token or not authority:
            raise ValueError("its token or ca.crt is empty")
        tls = ssl.create_default_context(cadata=authority)
        namespace = namespace or files.read(SERVICE_ACCOUNT / "namespace").decode().strip()
    except (OSError, KeyError, ValueError) as error:
        cause = f"{error} is not set" if isinstance(error, KeyError) else error
        raise SlicekitError(
            f"cannot use the Pod's service account ({cause}); "
            "set automountServiceAccountToken, or pass --kubeconfig"
        ) from error
    verify_as_go_does(tls)
    return Credentials(
        server=str(server),
        context=IN_CLUSTER,
        namespace=namespace,
        headers=[("Authorization", f"Bearer {token}")],
        tls=tls,
        proxy=proxy_for(server, "", os.environ),
        source="the Pod's service account",
        # Compressing a list doubles the server's CPU for it. Within a cluster bytes are cheaper,
        # so Kubernetes' own controllers do without it too.
        may_compress=False,
    )

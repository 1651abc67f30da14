"""From one context of a kubeconfig to credentials, as the user that kubectl would be.

The `kubernetes` package makes the TLS context and the Authorization header. It is given only the
fields that it treats as client-go does. It would ignore `as`, prefer `exec` to a token and a token
to `tokenFile`, leave keys in temporary files, and send an OIDC refresh token to an issuer that it
has not verified.
"""

import base64
import os
import ssl
from contextlib import suppress

from kubernetes.aio.client import Configuration
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.aio.config import ConfigException, load_kube_config_from_dict
from yarl import URL

from slicekit.controller.kinds import Object
from slicekit.controller.kube.credentials import Credentials
from slicekit.controller.kube.errors import KubeconfigError
from slicekit.controller.kube.files import WatchedFiles
from slicekit.controller.kube.kubeconfig import Cluster, Kubeconfig, User
from slicekit.controller.kube.logins import Login, impersonation, log_in, pem_of
from slicekit.controller.kube.proxies import is_loopback, proxy_for
from slicekit.controller.kube.tls import (
    certificates_in,
    expect_name,
    present_certificate,
    verify_as_go_does,
)


async def from_context(config: Kubeconfig, name: str, files: WatchedFiles) -> Credentials:
    """Raises KubeconfigError, naming the field."""
    if not name:
        raise KubeconfigError("it has no current context, as `current-context` is not set")
    if not (context := config.contexts.get(name)):
        raise KubeconfigError(f"`contexts` has no {name!r}")
    if not (cluster := config.clusters.get(context.cluster)):
        raise KubeconfigError(f"`clusters` has no {context.cluster!r}, which {name!r} names")
    server = _server_of(cluster)
    if server.scheme == "https" and context.user and context.user not in config.users:
        raise KubeconfigError(f"`users` has no {context.user!r}, which {name!r} names")
    user = config.users.get(context.user, User())
    headers = impersonation(user)
    proxy = proxy_for(server, cluster.proxy_url, os.environ)
    authority = _authority_of(cluster, files)

    login = Login()
    if server.user:
        login = Login("server", {"username": server.user, "password": server.password or ""})
    elif server.scheme == "https" or (is_loopback(server) and not proxy):
        # Otherwise the credentials would cross a network in the clear.
        login = await log_in(user, _cluster_info(cluster, authority), files)
    configuration = await _configuration(cluster, login)
    if authorization := await configuration.get_api_key_with_prefix("BearerToken"):
        headers.append(("Authorization", authorization))
    return Credentials(
        server=str(server.with_user(None).with_query(None).with_fragment(None)).rstrip("/"),
        context=name,
        namespace=context.namespace or "default",
        headers=headers,
        tls=_tls_context(configuration, authority, login),
        proxy=proxy,
        source=login.field and f"the kubeconfig's `{login.field}`",
        may_compress=not cluster.disable_compression,
        lifetime=login.lifetime,
    )


def _server_of(cluster: Cluster) -> URL:
    with suppress(ValueError):
        url = URL(cluster.server if "://" in cluster.server else f"http://{cluster.server}")
        if url.scheme in ("http", "https") and url.host:
            return url
    # The text is not quoted, as it may hold a password.
    raise KubeconfigError("`server` is not a valid URL that starts with https or http")


def _authority_of(cluster: Cluster, files: WatchedFiles) -> bytes | None:
    path, data = cluster.certificate_authority, cluster.certificate_authority_data
    authority = pem_of("certificate-authority", path, data, files)
    if authority is not None and cluster.insecure_skip_tls_verify:
        raise KubeconfigError("`insecure-skip-tls-verify` cannot go with `certificate-authority`")
    return authority


def _cluster_info(cluster: Cluster, authority: bytes | None) -> Object:
    """What a plugin with `provideClusterInfo` is told."""
    extensions = {each.name: each.extension for each in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority or b"").decode(),
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = extensions.get("client.authentication.k8s.io/exec")
    return {key: value for key, value in info.items() if value} | {"config": config}


async def _configuration(cluster: Cluster, login: Login) -> Configuration:
    entry = {
        "server": cluster.server,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "tls-server-name": cluster.tls_server_name,
    }
    config = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": entry}],
        "users": [{"name": "it", "user": login.user}],
    }
    configuration = Configuration()
    try:
        await load_kube_config_from_dict(config, "it", configuration)
    except (ConfigException, OSError, ValueError, LookupError):  # Their words may quote a token.
        raise KubeconfigError(f"`{login.field}` gives no credentials") from None
    return configuration


def _tls_context(
    configuration: Configuration, authority: bytes | None, login: Login
) -> ssl.SSLContext:
    try:
        if authority is not None:
            configuration.ca_cert_data = certificates_in(authority)
            if not configuration.ca_cert_data:
                raise ssl.SSLError
        context: ssl.SSLContext = RESTClientObject(configuration).ssl_context
    except ssl.SSLError:
        raise KubeconfigError("`certificate-authority` is no certificate in PEM") from None
    verify_as_go_does(context)
    if configuration.tls_server_name:
        expect_name(context, configuration.tls_server_name)
    if login.certificate:
        try:
            present_certificate(context, *login.certificate)
        except OSError:
            giver = "what `exec` gave" if login.field == "exec" else "`client-certificate`"
            raise KubeconfigError(
                f"{giver} is no certificate in PEM with a matching, unencrypted `client-key`"
            ) from None
    return context

"""Which setting to look at when the server cannot be reached or will not have us. No I/O."""

import ssl

import aiohttp

from slicekit.controller.kube.credentials import IN_CLUSTER, Credentials
from slicekit.controller.kube.errors import ApiError

_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes, for a host name and for an address.


def no_answer(action: str, error: BaseException, credentials: Credentials) -> ApiError:
    while isinstance(error, aiohttp.ClientOSError) and error.__cause__:
        error = error.__cause__
    # The rest of such an error would show a proxy's URL, password included.
    words = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        words = error.verify_message.rstrip(".")
    message = f"no answer from {credentials.shown_server} ({words or 'timed out'})"
    return ApiError(action, 0, {"message": message}, advice=_on_no_answer(error, credentials))


def on_refusal(status: int, reply: bytes, credentials: Credentials) -> str:
    """Empty unless it is about who we are or how we came."""
    if status == 403 and b"cannot impersonate" in reply:
        return "the kubeconfig's `as` needs the right to impersonate"
    if status == 400 and b"HTTP request to an HTTPS server" in reply:
        return "the kubeconfig's `server` must start with https://"
    if status == 401 or (status == 403 and rb"User \"system:anonymous\"" in reply):
        if credentials.source:
            return (
                f"the server does not accept these credentials, from {credentials.source}; "
                "log in again"
            )
        if credentials.server.startswith("http:"):
            return "no credentials are sent unless the kubeconfig's `server` starts with https://"
        return "the context's `user` has no credentials"
    return ""


def _on_no_answer(error: BaseException, credentials: Credentials) -> str:
    is_pod = credentials.context == IN_CLUSTER
    if isinstance(error, ssl.SSLCertVerificationError):
        if is_pod:
            return "check the service account's ca.crt and KUBERNETES_SERVICE_HOST"
        if error.verify_code in _NAME_MISMATCHES:
            return "the kubeconfig's `server` or `tls-server-name` must be in the certificate"
        return "check the kubeconfig's `certificate-authority`"
    if credentials.proxy:
        return f"check the proxy in {credentials.proxy.source}, and that the cluster is up"
    setting = "KUBERNETES_SERVICE_HOST" if is_pod else f"the `server` of {credentials.context!r}"
    return f"check {setting}, and that the cluster is up and reachable"

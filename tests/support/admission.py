"""Admission in one namespace of the test's API server: loopback webhooks, and policies."""

import base64
import copy
import json
import ssl
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from waiting import eventually

from slicekit.controller.testing import Refused

_API_VERSION = "admissionregistration.k8s.io/v1"
_PROBE = "admission-probe"
_CHILDREN = {
    "apiGroups": ["", "discovery.k8s.io"],
    "apiVersions": ["v1"],
    "resources": ["configmaps", "endpointslices"],
    "operations": ["CREATE", "UPDATE"],
}


class Webhook:
    """`review(child)` may change the child. If it returns a message, the write is denied."""

    def __init__(self, review):
        self.review = review
        self.dry_run_review = None
        """Takes the place of `review` in a dry run."""
        self.denial_code = 403
        self.requests = []
        self.is_registered = False

    def answer(self, request):
        child = copy.deepcopy(request["object"])
        if child["metadata"].get("name") == _PROBE:
            self.is_registered = True
            return {"allowed": True}
        self.requests.append(request)
        if message := ((request["dryRun"] and self.dry_run_review) or self.review)(child):
            return {"allowed": False, "status": {"code": self.denial_code, "message": message}}
        patch = [
            {"op": "add", "path": f"/{field}", "value": value}
            for field, value in child.items()
            if value != request["object"].get(field)
        ]
        encoded = base64.b64encode(json.dumps(patch).encode()).decode()
        return {"allowed": True} | ({"patchType": "JSONPatch", "patch": encoded} if patch else {})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # The API server hangs up on a webhook that takes too long.
            super().handle()

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        review["response"] = {"uid": request["uid"], **self.server.webhook.answer(request)}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def webhook(cluster, namespace, review, *, kind="Mutating", **options):
    """Reviews the namespace's ConfigMaps and EndpointSlices until the block ends."""
    # The test cluster's self-signed certificate is valid for 127.0.0.1, whatever the port.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cluster.ca_file, cluster.ca_file.with_suffix(".key"))
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        server.webhook = Webhook(review)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        hook = {
            "name": "webhook.example.com",
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode(cluster.ca_file.read_bytes()).decode(),
            },
            "rules": [_CHILDREN],
            "namespaceSelector": _selector(namespace),
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            **options,
        }
        try:
            with _created(cluster, f"{kind}WebhookConfiguration", webhooks=[hook]):
                eventually(
                    lambda: _admits_probe(cluster, namespace) and server.webhook.is_registered
                )
                yield server.webhook
        finally:
            server.shutdown()


def skip_without_policies(cluster):
    if cluster.version < (1, 30):
        pytest.skip("this version of Kubernetes has no ValidatingAdmissionPolicy")


@contextmanager
def policy(cluster, namespace, expression, message, action="Deny"):
    """A ValidatingAdmissionPolicy on the same kinds. `expression` is true of what it allows."""
    skip_without_policies(cluster)

    def spec(expression):
        return {
            "matchConstraints": {
                "resourceRules": [_CHILDREN],
                "namespaceSelector": _selector(namespace),
            },
            "validations": [{"expression": expression, "message": message}],
        }

    @contextmanager
    def bound(expression, action):
        with _created(cluster, "ValidatingAdmissionPolicy", spec=spec(expression)) as name:
            binding = {"policyName": name, "validationActions": [action]}
            with _created(cluster, "ValidatingAdmissionPolicyBinding", spec=binding):
                yield

    # The server loads policies in order, so once the second is in force the first is too.
    is_no_probe = f"object.metadata.name != '{_PROBE}'"
    with bound(f"!({is_no_probe}) || ({expression})", action), bound(is_no_probe, "Deny"):
        eventually(lambda: not _admits_probe(cluster, namespace))
        yield


@contextmanager
def _created(cluster, kind, **fields):
    name = f"test-{uuid.uuid4().hex[:8]}"
    head = {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}}
    created = cluster.api.create(head | fields)
    try:
        yield name
    finally:
        cluster.api.delete(created)


def _selector(namespace):
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}


def _admits_probe(cluster, namespace):
    path = f"/api/v1/namespaces/{namespace}/configmaps?dryRun=All"
    try:
        return cluster.api.request("POST", path, {"metadata": {"name": _PROBE}})
    except Refused:
        return False

"""What can go wrong between here and the API server."""

import re
from http.client import responses

import orjson

from slicekit.controller.errors import SlicekitError
from slicekit.controller.kinds import Kind, Object

_MAX_QUOTED = 600
_RBAC_DENIAL = re.compile(r'User "[^"]*" cannot |cannot set (blockOwnerDeletion|an ownerRef)')


def status_words(status: int) -> str:
    if not status:
        return "there is no answer"
    return f"the answer is {status} {responses.get(status, '')}".rstrip()


class ApiError(SlicekitError):
    """A request that failed. With status 0 there was no answer, and it may have taken effect."""

    def __init__(
        self, action: str, status: int, body: Object, *, retry_after: float = 0, advice: str = ""
    ) -> None:
        details = body.get("details") or {}
        causes = details.get("causes") or ()
        self.status = status
        self.body = body
        """The server's Status, with nothing cut."""
        self.reason: str = body.get("reason", "")
        self.message: str = " ".join(str(body.get("message", "")).split())[:_MAX_QUOTED]
        self.causes = {cause.get("reason") for cause in causes}
        self.fields: list[tuple[str, str]] = [
            (cause.get("field", "").removeprefix("<nil>"), cause.get("message", ""))
            for cause in causes
        ]
        """The field path and message of each cause. The path is empty if it names no field."""
        self.retry_after: float = retry_after or details.get("retryAfterSeconds", 0)
        # The 404 for a missing object names it. The one for a missing kind cannot.
        self.kind_is_missing = status == 404 and not details.get("name")
        self.lacks_right = status == 403 and bool(_RBAC_DENIAL.search(self.message))
        if self.lacks_right and not advice:
            advice = "grant that right (`slicekit manifests` prints the RBAC that is needed)"
        words = self.message or f"HTTP {status}"
        super().__init__(f"cannot {action}: {words}{f'; {advice}' if advice else ''}")
        # Only an API server's own verdict on a request is for tenants. Any other text may name the
        # process's account, files or proxy, or quote what a credential plugin has printed.
        self.is_verdict = body.get("kind") == "Status" and status != 401 and not self.lacks_right
        self.summary = str(self) if self.is_verdict else f"cannot {action}: {status_words(status)}"

    @classmethod
    def from_reply(
        cls, action: str, status: int, reply: bytes, retry_after: str, advice: str = ""
    ) -> "ApiError":
        try:
            body = orjson.loads(reply)
        except orjson.JSONDecodeError:  # 429s, some 404s and proxies answer in plain text.
            body = None
        if not isinstance(body, dict):
            body = {"message": reply[:_MAX_QUOTED].decode(errors="replace")}
        seconds = int(retry_after) if retry_after.isdecimal() else 0
        return cls(action, status, body, retry_after=seconds, advice=advice)


class KindNotServed(SlicekitError):
    """The server does not serve a kind, or is removing it. That is never an empty list."""

    def __init__(self, kind: Kind) -> None:
        super().__init__(f"{kind.resource} is not served as {kind.api_version}")


class KubeconfigError(SlicekitError):
    """Says which field of a kubeconfig is wrong. The catcher adds the file's name."""

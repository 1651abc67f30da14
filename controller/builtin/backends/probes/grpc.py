"""A call of gRPC's standard health service, over HTTP/2 without TLS. No I/O."""

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import (
    ConnectionTerminated,
    DataReceived,
    RemoteSettingsChanged,
    ResponseReceived,
    StreamEnded,
    StreamReset,
    TrailersReceived,
)
from h2.exceptions import H2Error

from slicekit.controller.builtin.backends.probes.dialogues import MAX_REPLY, PASSED, Result
from slicekit.controller.builtin.backends.probes.spec import Probe

_NOT_GRPC = Result("the answer is not gRPC")
_CALL_STATUSES = {
    b"5": "the server does not know that gRPC service",
    b"12": "the server has no gRPC health service",
}
# A message has a flag and a length of four bytes. Then field 1 is the status, where 1 is SERVING.
_SERVING = b"\x08\x01"


class GrpcDialogue:
    def __init__(self, probe: Probe, authority: str) -> None:
        self._connection = connection = H2Connection(H2Configuration(client_side=True))
        self._headers: dict[bytes, bytes] = {}
        self._body = b""
        self._size = 0
        self._has_settings = False
        headers = [
            (":method", "POST"),
            (":scheme", "http"),
            (":authority", authority),
            (":path", "/grpc.health.v1.Health/Check"),
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            *((each.name, each.value) for each in probe.headers or ()),
        ]
        # The schema keeps the name short enough for a length of one byte.
        name = (probe.service or "").encode()
        message = b"\x0a" + bytes([len(name)]) + name if name else b""
        connection.initiate_connection()
        connection.send_headers(1, headers)
        connection.send_data(1, b"\0" + len(message).to_bytes(4) + message, end_stream=True)

    def received(self, data: bytes) -> tuple[bytes, Result | None]:
        self._size += len(data)
        try:
            events = self._connection.receive_data(data[:MAX_REPLY])
        except H2Error:
            return b"", _NOT_GRPC
        for event in events:
            if isinstance(event, RemoteSettingsChanged):
                self._has_settings = True
            elif isinstance(event, ResponseReceived | TrailersReceived):
                self._headers.update(event.headers)
            elif isinstance(event, DataReceived):
                self._body += event.data
            elif isinstance(event, StreamEnded):
                return b"", self._result()
            elif isinstance(event, StreamReset | ConnectionTerminated):
                return b"", Result("the server ended the gRPC call without an answer")
        return self._connection.data_to_send(), _NOT_GRPC if self._size > MAX_REPLY else None

    def ended(self) -> Result | None:
        # A gRPC server sends its settings at once, even if the call then hangs.
        return _NOT_GRPC if self._size and not self._has_settings else None

    def _result(self) -> Result:
        status = self._headers.get(b"grpc-status", b"")
        if not (status.isdigit() and len(status) <= 2):
            return _NOT_GRPC
        if int(status):
            return Result(_CALL_STATUSES.get(status, f"gRPC status {int(status)}"))
        return PASSED if self._body[5:7] == _SERVING else Result("the service is not SERVING")

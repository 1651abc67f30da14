"""What a probe says and how it reads the reply, for plain text and HTTP/1. No I/O."""

import re
from typing import NamedTuple, Protocol

from slicekit.controller.builtin.backends.probes.spec import Probe

MAX_REPLY = 10_240
"""How much of a reply or a body is read, as by the kubelet."""
_MAX_RESPONSE = 65_536

_STATUS_LINE = re.compile(rb"HTTP/1\.\d +(\d{3})\s")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_LENGTH = re.compile(rb"\ncontent-length: *(\d{1,18})\s")
_CHUNKED = re.compile(rb"\ntransfer-encoding:[^\n]*chunked")
_CHUNK = re.compile(rb"\s*([0-9a-fA-F]{1,8})[^\n]*\n")


class Result(NamedTuple):
    failure: str | None
    is_silence: bool = False
    """Whether it failed for want of an answer. Any other failure is a "no"."""


PASSED = Result(None)
_UNEXPECTED = Result("the reply does not have the expected text")


class Dialogue(Protocol):
    def received(self, data: bytes) -> tuple[bytes, Result | None]:
        """What to send, and the result once it is known. The first call has no data."""

    def ended(self) -> Result | None:
        """The result if nothing more comes. None if the server has not answered."""


class TextDialogue:
    def __init__(self, probe: Probe) -> None:
        self._send = (probe.send or "").encode()
        self._expect = (probe.expect or "").encode()
        self._reply = b""

    def received(self, data: bytes) -> tuple[bytes, Result | None]:
        self._reply = (self._reply + data)[:MAX_REPLY]
        result = _UNEXPECTED if len(self._reply) == MAX_REPLY else None
        return b"" if data else self._send, PASSED if self._expect in self._reply else result

    def ended(self) -> Result | None:
        return _UNEXPECTED if self._reply else None


class HttpDialogue:
    """An HTTP client would refuse headers that are long, many or odd, and few of them matter.

    It reads the body even if nothing is expected in it, since servers log a client that hangs up.
    """

    def __init__(self, probe: Probe, authority: str) -> None:
        self._probe = probe
        self._authority = authority
        self._data = b""  # From the status line on, and once that has a `_head`, from the body on.
        self._size = 0
        self._status: int | None = None
        self._head: bytes | None = None

    def received(self, data: bytes) -> tuple[bytes, Result | None]:
        if not data:
            return self._request(), None
        self._data += data
        self._size += len(data)
        while self._head is None and b"\n" in self._data:
            if not (line := _STATUS_LINE.match(self._data)):
                return b"", self.ended()
            is_final = int(line[1]) >= 200 or line[1] == b"101"
            self._status = int(line[1]) if is_final else None
            if not (end := _END_OF_HEAD.search(self._data)):
                break
            self._head = self._data[: end.end()].lower() if is_final else None
            self._data = self._data[end.end() :]
        body, is_whole = self._body()
        is_over = is_whole or len(body) >= MAX_REPLY or self._size >= _MAX_RESPONSE
        return b"", self.ended() if is_over else None

    def ended(self) -> Result | None:
        probe, status = self._probe, self._status
        if status is None:
            return Result("the answer is not HTTP") if self._size else None
        if status not in (probe.status_codes or range(200, 400)):
            return Result(f"status {status}")
        is_expected = not probe.expect or probe.expect.encode() in self._body()[0][:MAX_REPLY]
        return PASSED if is_expected else _UNEXPECTED

    def _request(self) -> bytes:
        # The schema allows no line break in any of these, and no space in the path or the host.
        given = [(each.name, each.value) for each in self._probe.headers or ()]
        names = {name.lower() for name, _ in given}
        usual = (("User-Agent", "slicekit-probe"), ("Accept", "*/*"), ("Connection", "close"))
        headers = [("Host", self._authority), *(h for h in usual if h[0].lower() not in names)]
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers + given)
        return f"GET {self._probe.path or '/'} HTTP/1.1\r\n{lines}\r\n".encode()

    def _body(self) -> tuple[bytes, bool]:
        """As much as has come, and whether that is all."""
        if self._head is None:
            return b"", False
        if self._status in (101, 204, 304):
            return b"", True
        if not _CHUNKED.search(self._head):
            length = _LENGTH.search(self._head)
            return self._data, length is not None and len(self._data) >= int(length[1])
        chunks: list[bytes] = []
        position = 0
        while chunk := _CHUNK.match(self._data, position):
            position = chunk.end() + int(chunk[1], 16)
            if position == chunk.end():
                return b"".join(chunks), True
            chunks.append(self._data[chunk.end() : position])
        return b"".join(chunks), False

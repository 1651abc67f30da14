"""The `probe` of a backend's spec, and the field types that it shares with the rest."""

from typing import Annotated, Literal

import attrs

from slicekit.controller import Rule, Schema

_LABEL = "[A-Za-z0-9_]([-A-Za-z0-9_]{0,61}[A-Za-z0-9])?"

Port = Annotated[int, Schema(minimum=1, maximum=65535)]
# Wider than Kubernetes' names: people paste these with capitals, or with a final dot.
HostName = Annotated[str, Schema(pattern=rf"^{_LABEL}(\.{_LABEL})*\.?$", max_length=253)]
_Threshold = Annotated[int, Schema(minimum=1, maximum=100)]
_Text = Annotated[str, Schema(min_length=1, max_length=1024)]
_StatusCode = Annotated[int, Schema(minimum=200, maximum=599)]


@attrs.frozen(kw_only=True)
class Header:
    name: Annotated[
        str,
        Schema(pattern="^[-A-Za-z0-9_.]+$", max_length=64),
        Rule(
            "!self.matches('(?i)^(host|connection|content-length|transfer-encoding|te)$')",
            "the probe sets this header itself; for Host, use probe.host",
        ),
    ]
    """Such as Authorization."""
    value: Annotated[str, Schema(pattern="^[ -~]*$", max_length=1024)]
    """With secretName, ${key} stands for that key of the Secret."""


@attrs.frozen(kw_only=True)
class Probe:
    protocol: Literal["TCP", "TLS", "HTTP", "HTTPS", "GRPC"] = "TCP"
    """TCP passes on a connection, TLS on a handshake, HTTP and HTTPS on a status, and GRPC on
    SERVING from the standard health service. Redirects are not followed, and certificates are not
    checked.
    """
    port: Port | None = None
    """Default: the first TCP port that is published."""
    path: Annotated[str, Schema(pattern='^/[!-"$-~]*$', max_length=1024)] | None = None
    """The path and query to GET, percent-encoded. Default: /."""
    host: HostName | None = None
    """The Host header and TLS server name. It has no say in where the probe connects."""
    headers: Annotated[tuple[Header, ...], Schema(max_length=16)] | None = None
    """Further headers, for HTTP, HTTPS and GRPC."""
    status_codes: Annotated[tuple[_StatusCode, ...], Schema(min_length=1, max_length=32)] | None = (
        None
    )
    """The HTTP statuses that pass. Default: 200 to 399."""
    service: Annotated[str, Schema(pattern="^[!-~]*$", max_length=100)] | None = None
    """The name that a GRPC probe asks about. Default: the whole server."""
    send: _Text | None = None
    """Text to send on TCP or TLS. With secretName, ${key} stands for that key of the Secret."""
    expect: _Text | None = None
    """Text that the first 10 kB of the reply, or of an HTTP body, must contain."""
    secret_name: Annotated[str, Schema(format="dns-name")] | None = None
    """A Secret in this namespace, whose annotation slicekit.dev/probed-by names this backend."""
    leader_only: bool = False
    """Only one address passes, and at most one is ever ready. It never fails open."""
    period_seconds: Annotated[int, Schema(minimum=1, maximum=3600)] | None = None
    """The time between two probes of an address. Default: 10, or 1 with leaderOnly."""
    timeout_seconds: Annotated[int, Schema(minimum=1, maximum=10)] = 2
    """How long one probe may take."""
    success_threshold: _Threshold = 1
    """How many passes in a row make an address healthy."""
    failure_threshold: _Threshold = 3
    """How many failures in a row make it unhealthy. With leaderOnly, a "no" counts at once."""
    fail_open: bool | None = None
    """Who gets traffic while the Service has no healthy address. Unset: the last healthy ones, if
    they are silent. true: all that fail. false: none.
    """

    @property
    def period(self) -> int:
        return self.period_seconds or (1 if self.leader_only else 10)


CheckedProbe = Annotated[
    Probe,
    Rule(
        "self.protocol.startsWith('HTTP') || !(has(self.path) || has(self.statusCodes))",
        "path and statusCodes need protocol HTTP or HTTPS",
    ),
    Rule("self.protocol != 'TCP' || !has(self.host)", "host needs a protocol other than TCP"),
    Rule(
        "self.protocol in ['TCP', 'TLS'] ? !has(self.headers) : !has(self.send)",
        "send needs protocol TCP or TLS, and headers need one of the others",
    ),
    Rule(
        "self.protocol == 'GRPC' ? !has(self.expect) : !has(self.service)",
        "service needs protocol GRPC, and expect needs one of the others",
    ),
]

"""The `probe` of a backend's spec, and the field types that it shares with the rest."""

from typing import Annotated, Literal

import attrs

from slicekit.controller import Rule, Schema

_LABEL = "[A-Za-z0-9_]([-A-Za-z0-9_]{0,61}[A-Za-z0-9])?"

Port = Annotated[int, Schema(minimum=1, maximum=65535)]
# Wider than Kubernetes' names: people paste these with capitals, or with a final dot.
HostName = Annotated[str, Schema(pattern=rf"^{_LABEL}(\.{_LABEL})*\.?$", max_length=253)]
_Threshold = Annotated[int, Schema(minimum=1, maximum=100)]


@attrs.frozen(kw_only=True)
class Probe:
    protocol: Literal["TCP", "HTTP", "HTTPS"] = "TCP"
    """TCP passes on a connection; HTTP and HTTPS on a status from 200 to 399. Redirects are not
    followed, and certificates are not checked.
    """
    port: Port | None = None
    """Default: the first TCP port that is published."""
    path: Annotated[str, Schema(pattern='^/[!-"$-~]*$', max_length=1024)] | None = None
    """The path and query to GET, percent-encoded. Default: /."""
    host: HostName | None = None
    """The Host header and TLS server name. It has no say in where the probe connects."""
    period_seconds: Annotated[int, Schema(minimum=1, maximum=3600)] = 10
    """The time from the end of one round of probes to the next."""
    timeout_seconds: Annotated[int, Schema(minimum=1, maximum=10)] = 2
    """How long one probe may take."""
    success_threshold: _Threshold = 1
    """How many passes in a row make an unready address ready."""
    failure_threshold: _Threshold = 3
    """How many failures in a row make a ready address unready."""
    fail_open: bool = True
    """Whether addresses that fail are ready while the Service has no healthy address."""


CheckedProbe = Annotated[
    Probe,
    Rule(
        "self.protocol != 'TCP' || !(has(self.path) || has(self.host))",
        "path and host need protocol HTTP or HTTPS",
    ),
]

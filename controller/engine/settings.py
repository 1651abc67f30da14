"""What the person who runs the controllers chooses, as opposed to their author."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class Settings:
    namespaces: tuple[str, ...] = ()
    """Empty means all."""
    node: str | None = None
    """The only owner to serve, for a process that runs on each Node."""
    qps: float = 20
    """Writes a second, for the whole process. 0 lifts the limit."""
    burst: int = 30
    is_batching: bool = True
    max_per_slice: int | None = None
    label_prefix: str | None = None
    crd_timeout: float | None = None
    remotes: Mapping[str, frozenset[str]] = attrs.Factory(dict)
    """For each remote cluster, the namespaces whose owners may use it. Empty means all."""
    resync_seconds: float = 600
    removal_waits: bool = True
    """Only tests turn them off."""
    is_planning: bool = False
    """Sources run although nothing may be written, to show what would be."""

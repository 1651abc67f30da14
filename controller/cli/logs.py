"""Logs on standard error: text for a terminal, JSON for anything else."""

import logging
import re
import sys
import sysconfig
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import orjson

from slicekit.labels.text import printable

_FIELDS = ("controller", "namespace", "owner", "reason")


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        time = self.formatTime(record, "%H:%M:%S")
        return f"{time} {record.levelname:7} {printable(record.message)}"

    def formatException(self, ei: Any) -> str:
        return "\n".join(map(printable, super().formatException(ei).split("\n")))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": printable(record.getMessage()),
        }
        entry |= {
            name: printable(getattr(record, name)) for name in _FIELDS if hasattr(record, name)
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(entry).decode()


def start_logging(level: str, sources: Sequence[str] = ()) -> None:
    """`sources` are the files and modules of the user's controllers."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if sys.stderr.isatty() else _Json())
    # Debugging is for us and the controllers alone: libraries can print credentials.
    own = {"slicekit", *(each.partition(".")[0] for each in sources)}
    handler.addFilter(lambda record: record.levelno > logging.DEBUG or _is_from(own, record))
    logging.basicConfig(handlers=[handler], level=level.upper())
    logging.captureWarnings(True)


def _is_from(packages: set[str], record: logging.LogRecord) -> bool:
    """Whether the code that logs is in one of these packages, or is not installed at all."""
    if installed := re.search(r"[/\\](?:site|dist)-packages[/\\](\w+)", record.pathname):
        return installed[1] in packages
    return not record.pathname.startswith(sysconfig.get_path("stdlib"))

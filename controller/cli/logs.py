"""Logs on standard error: text for a terminal, JSON for anything else."""

import logging
import sys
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


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if sys.stderr.isatty() else _Json())
    logging.basicConfig(
        handlers=[handler], level=max(logging.INFO, getattr(logging, level.upper()))
    )
    logging.captureWarnings(True)
    # Debugging is for our own logger alone: those of libraries can print credentials.
    logging.getLogger("slicekit").setLevel(level.upper())

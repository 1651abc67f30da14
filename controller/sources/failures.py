"""Putting what a controller's own functions raise into words."""

import logging
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path

import attrs

from slicekit.controller.api.owner import NotReady
from slicekit.controller.errors import Misuse, first_leaf
from slicekit.controller.planning.items import BadItem
from slicekit.controller.problems import Problem

log = logging.getLogger("slicekit")

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class NoAnswer(TimeoutError):
    """A time limit of ours has passed. Unlike any other exception's, its words are for tenants."""


@attrs.frozen
class Failures:
    controller: str
    count: Callable[[str], None]
    """Counts an error in the metrics, by its cause."""

    def of(self, error: BaseException) -> Problem:
        error = first_leaf(error)
        if isinstance(error, NotReady):
            return Problem.of(error.reason, error.message)
        self.count("source")
        fields = {"controller": self.controller, "reason": "SourceFailed"}
        log.debug("a function raised", exc_info=error, extra=fields)
        # The `traceback` module copes with an exception whose own __str__ raises.
        words = str(traceback.TracebackException(type(error), error, None, compact=True))
        name, place = type(error).__name__, _place(error)
        if isinstance(error, Misuse):
            return Problem.of("SourceFailed", words + _place(error, with_function=True))
        if isinstance(error, NoAnswer):
            return Problem.of("SourceFailed", f"TimeoutError: {words}{place}")
        # Its words may hold a URL with a token, or anything else that the function had at hand.
        return Problem.of("SourceFailed", name + place, f"{name}: {words}{place}")

    def bad_item(self, error: BadItem) -> Problem:
        self.count("item")
        return Problem.of("ItemSkipped", error, error.detail)


def _place(error: BaseException | None, *, with_function: bool = False) -> str:
    """The last line of the controller's own code that the exception passed through.

    That code is whatever lies in the folder of the first function that slicekit called. For a
    timeout, the line at which the function was waiting is in the exception's cause.
    """
    while error:
        lines = [
            (Path(frame.f_code.co_filename), line, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not _is_ours(frame.f_globals.get("__name__", ""), frame.f_code.co_filename)
        ]
        if own := [each for each in lines if each[0].parent == lines[0][0].parent]:
            path, line, function = own[-1]
            return f" ({f'in `{function}`, ' if with_function else ''}at {path.name}:{line})"
        error = error.__cause__
    return ""


def _is_ours(module: str, file: str) -> bool:
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    return is_standard or (module.startswith("slicekit.") and ".builtin." not in module)

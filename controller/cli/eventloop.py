"""The event loop of the commands that talk to a cluster."""

from collections.abc import Coroutine
from typing import Any, TypeVar

from slicekit.controller.errors import SlicekitError

Result = TypeVar("Result")


def run_on_uvloop(work: Coroutine[Any, Any, Result]) -> Result:
    # Windows has no uvloop, and `slicekit --help` imports every command.
    try:
        import uvloop
    except ImportError:
        work.close()
        raise SlicekitError("this command needs uvloop; on Windows, run it under WSL") from None
    return uvloop.run(work)

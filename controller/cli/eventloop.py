"""The event loop of the commands that talk to a cluster."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from slicekit.controller.errors import SlicekitError

Result = TypeVar("Result")

log = logging.getLogger("slicekit")


def run_on_uvloop(work: Coroutine[Any, Any, Result]) -> Result:
    # Windows has no uvloop, and `slicekit --help` imports every command.
    try:
        import uvloop
    except ImportError:
        work.close()
        raise SlicekitError("this command needs uvloop; on Windows, run it under WSL") from None
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        task = runner.get_loop().create_task(work)
        while not task.done():
            try:
                runner.run(asyncio.wait([task]))
            except SystemExit as error:
                # asyncio lets this escape from any task, also one that a controller has started.
                if not task.done():
                    log.error("a task has called sys.exit(%r), which is ignored", error.code)
        return task.result()

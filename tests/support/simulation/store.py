"""The simulation's store is the test kit's."""

from slicekit.controller.testing.store import Store, failure

__all__ = ["Store", "failure"]

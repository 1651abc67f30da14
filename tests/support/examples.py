"""The controllers in docs/examples."""

from pathlib import Path

from slicekit.controller.cli.loading import load_controllers

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def example(name):
    (controller,) = load_controllers([str(EXAMPLES / name)])
    return controller

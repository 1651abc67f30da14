"""What mypy, in strict mode, says of users' controllers."""

import re
import subprocess
import sys

from manual import DOCS, blocks_in, manual_blocks

SLIPS = """
import slicekit.controller as sk
from fleet import Fleet, machines
from kubelets import NodeService, items

def when(owner: sk.Owner[NodeService]) -> bool: return True
async def finalize(owner: sk.Owner[NodeService]) -> None: ...
def fetch(owner: sk.Owner[Fleet]) -> None: ...

def declare(name: str, shape: sk.Shape) -> None:
    source = sk.Polled(machines)
    nodes = sk.Members(sk.NODE, select=lambda _: sk.Selector(), items=items)
    plain: sk.Controller = sk.Controller(name, owner=Fleet, children=shape, source=source)
    sk.Controller(name, owner=NodeService, children=shape, source=nodes, when=when)
    sk.Controller(name, owner=NodeService, children=shape, source=nodes, finalize=finalize)
    sk.Controller(name, owner=NodeService, children=shape, source=source)  # wrong
    sk.Controller(name, owner=NodeService, children=shape, source=sk.Polled(machines))  # wrong
    sk.Controller(name, owner=Fleet, children=shape, source=nodes)  # wrong
    sk.Controller(name, owner=Fleet, children=shape, source=source, when=when)  # wrong
    sk.Controller(name, owner=Fleet, children=shape, source=source, finalize=finalize)  # wrong
    sk.Controller(name, owner=Fleet, children=shape, source=[source, nodes])  # wrong
    sk.Polled(fetch)  # wrong
    sk.endpoint("192.0.2.1", ports=[80])  # wrong
"""
# The `kubernetes` package would take ten times as long as all the rest.
SETTINGS = "[mypy]\nstrict = True\n[mypy-kubernetes.*]\nfollow_imports = skip\n"


def test_the_examples_and_the_tutorial_pass_and_slips_do_not(tmp_path):
    files = {path.name: path.read_text() for path in (DOCS / "examples").glob("*.py")}
    blocks = blocks_in((DOCS / "tutorial.md").read_text())
    files |= {each.file: each.text for each in blocks if each.language == "python"}
    files |= {"greeter.py": manual_blocks("developing.md", None, "python"), "slips.py": SLIPS}
    for name, text in {**files, "mypy.ini": SETTINGS}.items():
        (tmp_path / name).write_text(text)
    cache = f"--cache-dir={DOCS.parent / '.mypy_cache'}"
    command = [sys.executable, "-m", "mypy", cache, *files]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    wrong = {f"slips.py:{n}" for n, line in enumerate(SLIPS.split("\n"), 1) if "# wrong" in line}
    assert set(re.findall(r"^(\S+): error:", output, re.M)) == wrong, output

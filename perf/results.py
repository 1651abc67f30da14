"""What a run of the benchmarks found, and what among that counts as a failure."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Self

import attrs
import orjson
import psutil

from perf.race.workloads import Runs
from slicekit.controller.errors import SlicekitError

ROOT = Path(__file__).parent.parent
# Our slices carry one more label and one more annotation.
_MOST_BYTES = 1.1
# Ratios to Go's. They lie between what is measured and what slicekit sends without batching.
_MOST_IN_A_ROLLOUT = {
    "Rolling update of 1 Service of 300 Pods": {"megabytes": 0.8, "all_writes": 0.8}
}


@attrs.define
class Results:
    machine: str
    growth: list[dict[str, float]] = attrs.Factory(list)
    """For each run the figures by name, in seconds unless the name says otherwise."""
    race: dict[str, Runs] = attrs.Factory(dict)
    """By the title of the workload."""
    rollouts: dict[str, Runs] = attrs.Factory(dict)
    watches: list[dict[str, float]] = attrs.Factory(list)
    take_overs: dict[str, Runs] = attrs.Factory(dict)

    @property
    def tables(self) -> dict[str, Runs]:
        """Of all the workloads that have contenders."""
        return self.rollouts | self.race | self.take_overs

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**orjson.loads(path.read_bytes()))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """A workload that is in several parts gets the runs of all."""
        whole = cls(parts[0].machine)
        for part in parts:
            if part.machine != whole.machine:
                raise SlicekitError(f"results of two machines: {whole.machine}, and {part.machine}")
            whole.growth += part.growth
            whole.watches += part.watches
            for ours, theirs in (
                (whole.race, part.race),
                (whole.rollouts, part.rollouts),
                (whole.take_overs, part.take_overs),
            ):
                for title, runs in theirs.items():
                    for name, figures in runs.items():
                        ours.setdefault(title, {}).setdefault(name, []).extend(figures)
        return whole

    def save(self, path: Path) -> None:
        path.write_bytes(orjson.dumps(attrs.asdict(self), option=orjson.OPT_INDENT_2))

    def faults(self) -> Iterator[str]:
        """Only what does not depend on the machine: a wrong result, too many writes or bytes."""
        for title, runs in self.tables.items():
            for name, each in runs.items():
                for theirs, gos in zip(each, runs.get("go", ()), strict=False):
                    if theirs["published"] != gos["published"]:
                        yield f"{title}: {name} and go published different endpoints"
        for title, runs in self.rollouts.items():
            for ours, gos in zip(runs["slicekit"], runs["go"], strict=True):
                for figure, most in _MOST_IN_A_ROLLOUT.get(title, {}).items():
                    if (ratio := ours[figure] / gos[figure]) > most:
                        yield f"{title}: {figure} is {ratio:.2f} of go's, over {most}"
        for title, runs in self.race.items():
            for ours, gos in zip(runs["slicekit"], runs.get("go", ()), strict=False):
                if ours["writes"] > 1:
                    yield f"{title}: {ours['writes']:.3f} writes per change, not 1"
                if ours["start_writes"] > 2 * gos["start_writes"]:  # Its slices are half as full.
                    yield f"{title}: {ours['start_writes']} writes at the start, over twice go's"
                # Per write, since a contender that lags puts several changes into one.
                ratio = (ours["kilobytes"] / ours["writes"]) / (gos["kilobytes"] / gos["writes"])
                if ratio > _MOST_BYTES:
                    yield f"{title}: a write takes {ratio:.2f} times the bytes of go's"


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}; "
        f"Python {platform.python_version()}, kopf {version('kopf')}"
    )


def measure_growth(*options: str) -> dict[str, float]:
    """Runs the pytest benchmarks. Each counts with its fastest round, which noise hurts least."""
    report = ROOT / "perf/results/pytest-benchmark.json"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "perf",
        "-q",
        "--benchmark-only",
        "--benchmark-quiet",
    ]
    subprocess.run([*command, f"--benchmark-json={report}", *options], cwd=ROOT, check=True)
    figures = {}
    for each in orjson.loads(report.read_bytes())["benchmarks"]:
        name, extra = each["name"].removeprefix("test_"), each["extra_info"]
        figures[name] = each["stats"]["min"] / extra.pop("operations", 1)
        figures |= {f"{name}.{key}": value for key, value in extra.items()}
    return figures

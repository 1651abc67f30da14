"""`python -m perf`, which the targets in bench.mk call."""

import subprocess
from pathlib import Path

import attrs
import click
import uvloop

from perf import compare as comparing
from perf import manual
from perf.race.contenders import GO, GO_WITH_HALF_SLICES, KOPF, SLICEKIT
from perf.race.workloads import Rollout, Sharing, Steady, TakeOver
from perf.results import ROOT, Results, describe_machine, measure_growth
from perf.summary import summary
from slicekit.controller.errors import SlicekitError, first_leaf

FOLDER = ROOT / "perf/results"
Workload = Rollout | Steady | TakeOver | Sharing


@attrs.frozen
class Programme:
    workloads: tuple[Workload, ...] = ()
    growth: str | None = None
    """Chooses among the growth benchmarks, as pytest's `-k`. None is none, and empty is all."""


_ALL = (GO, SLICEKIT, KOPF)
_ROLLOUTS = {
    "rollout-1x1000": Rollout(services=1, pods=1000),
    "rollout-100x10": Rollout(services=100, pods=1000),
    "rollout-same-size": Rollout(
        services=1,
        pods=1000,
        contenders=(GO_WITH_HALF_SLICES, SLICEKIT),
        remark=", with Go at 50 a slice",
    ),
}
_WORKLOADS: dict[str, Workload] = {
    **_ROLLOUTS,
    "1x5000": Steady(services=1, pods=5000, contenders=_ALL, ramp=True),
    "1000x10": Steady(services=1000, pods=10_000, contenders=_ALL, ramp=True),
    "100x10": Steady(services=100, pods=1000, contenders=_ALL),
    "take-over": TakeOver(pods=1000),
    "watches": Sharing(pods=8000),
}
_SHORT_ROLLOUT = Rollout(services=1, pods=300)
PROGRAMMES = {
    "race": Programme(tuple(_WORKLOADS.values()), ""),
    "rollouts": Programme(tuple(_ROLLOUTS.values())),
    **{name: Programme((workload,)) for name, workload in _WORKLOADS.items()},
    "changes": Programme(
        (
            Steady(services=1, pods=5000, contenders=(GO, SLICEKIT)),
            Steady(services=1000, pods=10_000, contenders=(GO, SLICEKIT)),
        )
    ),
    "rollout-1x300": Programme((_SHORT_ROLLOUT,)),
    "growth": Programme(growth=""),
    "bench": Programme(
        (_SHORT_ROLLOUT, Steady(services=1, pods=5000, contenders=(GO, SLICEKIT), changes=200)), ""
    ),
    "shape": Programme(growth="test_owner_size"),
    "sample": Programme(
        (Steady(services=1, pods=500, contenders=(SLICEKIT,), changes=200),), "not 150000"
    ),
}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except* (SlicekitError, subprocess.CalledProcessError) as group:
            raise click.ClickException(str(first_leaf(group))) from None


@click.group(cls=_Commands)
def main() -> None:
    """slicekit's benchmarks."""
    FOLDER.mkdir(exist_ok=True)


@main.command()
@click.argument("name", type=click.Choice(list(PROGRAMMES)))
@click.option("--runs", type=click.IntRange(1), default=1)
@click.option("--shape", type=click.Path(exists=True, dir_okay=False, resolve_path=True))
def run(name: str, runs: int, shape: str | None) -> None:
    """Run a programme, and write NAME.json and NAME.md into perf/results."""
    programme, results = PROGRAMMES[name], Results(describe_machine())

    def save() -> None:
        results.save(FOLDER / f"{name}.json")
        (FOLDER / f"{name}.md").write_text(summary(results))

    if programme.growth is not None:
        options = ["-k", programme.growth, *([f"--shape={shape}"] if shape else [])]
        results.growth = [measure_growth(*options) for _ in range(runs)]
        save()
    for workload in programme.workloads:
        if isinstance(workload, Sharing):
            results.watches = uvloop.run(workload.race(runs))
        else:
            kinds = {Rollout: results.rollouts, Steady: results.race, TakeOver: results.take_overs}
            kinds[type(workload)][workload.title] = uvloop.run(workload.race(runs))
        save()
    click.echo(summary(results))
    if faults := list(results.faults()):
        raise click.ClickException("\n".join(faults))


@main.command()
@click.argument("base")
def compare(base: str) -> None:
    """Fail if the working tree is clearly slower than the commit BASE."""
    changes = comparing.measure_against(base)
    rows = (f"| `{c.name}` | {c.ratio:.2f} | {'**worse**' * c.is_slowdown} |" for c in changes)
    report = "\n".join(["| Figure | Now / base | |", "| --- | --- | --- |", *rows]) + "\n"
    (FOLDER / "compare.md").write_text(report)
    click.echo(report)
    if worse := [each.name for each in changes if each.is_slowdown]:
        raise click.ClickException(f"clearly worse than {base}: {', '.join(worse)}")


@main.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False))
def publish(files: tuple[str, ...]) -> None:
    """Put the results in FILES into docs/performance.md, and draw its chart from them."""
    results = Results.joined([Results.load(Path(each)) for each in files])
    manual.update(results, ROOT / "docs/performance.md")


main(prog_name="python -m perf")

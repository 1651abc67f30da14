"""`slicekit lint`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from slicekit.controller.cli import options
from slicekit.controller.errors import SlicekitError
from slicekit.labels.lint.baseline import Baseline
from slicekit.labels.lint.findings import Report, counted
from slicekit.labels.lint.output.formats import FORMATS, as_statistics
from slicekit.labels.lint.policy import SETTINGS_FILES, Policy, find_settings, rule_named
from slicekit.labels.lint.reading.nodes import Unreadable
from slicekit.labels.lint.reading.sources import STDIN
from slicekit.labels.lint.repository import lint_repository
from slicekit.labels.lint.rules import Rule
from slicekit.labels.lint.versions import NEWEST, Version
from slicekit.labels.text import printable

_EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

paths_argument = click.argument(
    "paths",
    nargs=-1,
    metavar="[PATH]...",
    type=click.Path(exists=True, readable=False, allow_dash=True),
)
strict_option = click.option("--strict", is_flag=True, help="Exit with 1 for warnings too.")
config_option = click.option(
    "--config",
    type=_EXISTING_FILE,
    help=f"The settings file. Default: the nearest {SETTINGS_FILES[0]}.",
)
render_option = click.option(
    "--render", is_flag=True, help="Build Helm charts and Kustomize folders, and check the results."
)


def show(text: str) -> None:
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def load_policy(path: Path | None) -> Policy:
    if not path and (nearest := find_settings(Path.cwd())):
        path = Path(os.path.relpath(nearest))
    with _as_usage_error(ValueError):
        return Policy.load(path) if path else Policy()


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        error.__traceback__ = None  # Its frames hold what filled the memory.
        raise SlicekitError("out of memory; name fewer paths, or exclude large files") from None


@contextmanager
def _as_usage_error(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind as error:
        raise click.UsageError(printable(str(error))) from None


def _rules(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[Rule]:
    try:
        return [rule_named(each) for text in texts for each in text.replace(",", " ").split()]
    except ValueError as error:
        raise click.BadParameter(printable(str(error))) from None


@click.command("lint")
@paths_argument
@click.option("--cluster", is_flag=True, help="Check a cluster's objects instead. Only reads.")
@render_option
@click.option(
    "--related",
    is_flag=True,
    help="Read the whole repository, and report only what the named files have a part in.",
)
@click.option("--base", metavar="GIT_REF", help="Report what has broken since this commit.")
@click.option("--baseline", type=_EXISTING_FILE, help="Accept the findings that this file lists.")
@click.option(
    "--write-baseline",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write today's findings to this file, for --baseline.",
)
@click.option(
    "--kubernetes-version",
    type=Version.checked,
    metavar="VERSION",
    help=f"Use the rules of this release. Default: the settings', the cluster's or {NEWEST}.",
)
@config_option
@click.option(
    "--format", "form", type=click.Choice(list(FORMATS)), default="text", show_default=True
)
@click.option(
    "--select", multiple=True, metavar="RULE,...", callback=_rules, help="Report only these rules."
)
@click.option(
    "--ignore", multiple=True, metavar="RULE,...", callback=_rules, help="Leave these rules out."
)
@click.option("--statistics", is_flag=True, help="Count the findings of each rule instead.")
@strict_option
@click.option("--fix", is_flag=True, help="Quote values that need it, in place.")
@click.option("--allow-empty", is_flag=True, help="Succeed even if no object is checked.")
@options.kubeconfig
@options.context
@options.namespaces
@within_memory()
def command(
    paths: tuple[str, ...],
    cluster: bool,
    render: bool,
    related: bool,
    base: str | None,
    baseline: Path | None,
    write_baseline: Path | None,
    kubernetes_version: str | None,
    config: Path | None,
    form: str,
    select: list[Rule],
    ignore: list[Rule],
    statistics: bool,
    strict: bool,
    fix: bool,
    allow_empty: bool,
    kubeconfig: str | None,
    context: str | None,
    namespaces: tuple[str, ...],
) -> None:
    """Find mistakes in labels, selectors and slice ownership.

    PATH is a file, a folder, or - for standard input. Default: the working folder.
    """
    if paths and cluster:
        raise click.UsageError("give files, folders or - for standard input, or else --cluster")
    if statistics and form != "text":
        raise click.UsageError(f"--statistics is text, so it cannot go with --format {form}")
    for flag, is_given in {"fix": fix, "render": render, "related": related, "base": base}.items():
        if is_given and (cluster or STDIN in paths):
            raise click.UsageError(f"--{flag} works on files, so it cannot go with - or --cluster")
    if base == "":  # As from a CI variable that is not set.
        raise click.UsageError("--base is empty; name a commit, such as origin/main")
    if fix and render:
        raise click.UsageError("--fix cannot change what is rendered; run it without --render")
    policy = load_policy(config).narrowed(select, ignore)
    with _as_usage_error(ValueError):
        accepted = Baseline.load(baseline) if baseline else None
    if cluster:
        # Imported here, so that linting files loads no cluster client.
        from slicekit.controller.validation.cluster import lint_cluster

        report = lint_cluster(kubeconfig, context, namespaces, policy, kubernetes_version)
    else:
        with _as_usage_error(Unreadable):
            report = lint_repository(
                paths or ["."],
                policy,
                kubernetes_version,
                render=render,
                related=related,
                base=base,
                fix=fix,
                allow_empty=allow_empty,
            )
    if write_baseline:
        accepted = _save_baseline(report, write_baseline)
    if accepted:
        report = accepted.subtract_from(report)
    show(as_statistics(report) if statistics else FORMATS[form](report))
    raise SystemExit(0 if report.passed(strict=strict) else 1)


def _save_baseline(report: Report, path: Path) -> Baseline:
    baseline = Baseline.of(report, path.parent)
    try:
        baseline.save(path)
    except OSError as error:
        raise SlicekitError(f"cannot write {path}: {error.strerror}") from None
    click.echo(
        printable(f"Wrote {counted(baseline.entries.total(), 'finding')} to {path}."), err=True
    )
    return baseline

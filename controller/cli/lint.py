"""`slicekit lint`."""

import os
from pathlib import Path

import click

from slicekit.controller.cli import options
from slicekit.labels.lint.findings import Report
from slicekit.labels.lint.linter import Linter
from slicekit.labels.lint.output.formats import FORMATS
from slicekit.labels.lint.policy import SETTINGS_FILES, Policy, find_settings
from slicekit.labels.lint.reading.sources import STDIN, read_all
from slicekit.labels.lint.versions import NEWEST, Version
from slicekit.labels.text import printable

paths_argument = click.argument(
    "paths",
    nargs=-1,
    metavar="PATH...",
    type=click.Path(exists=True, readable=False, allow_dash=True),
)
strict_option = click.option("--strict", is_flag=True, help="Exit with 1 for warnings too.")


def show(text: str) -> None:
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def _release(text: str) -> str:
    return str(Version.parse(text))


@click.command("lint")
@paths_argument
@click.option("--cluster", is_flag=True, help="Check a cluster's objects instead. Only reads.")
@click.option(
    "--kubernetes-version",
    type=_release,
    metavar="VERSION",
    help=f"Use the rules of this release. Default: the settings', the cluster's or {NEWEST}.",
)
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help=f"The settings file. Default: the nearest {SETTINGS_FILES[0]}.",
)
@click.option(
    "--format", "form", type=click.Choice(list(FORMATS)), default="text", show_default=True
)
@strict_option
@click.option("--fix", is_flag=True, help="Quote values that need it, in place.")
@click.option("--allow-empty", is_flag=True, help="Succeed even if there are no manifests.")
@options.kubeconfig
@options.context
@options.namespaces
def command(
    paths: tuple[str, ...],
    cluster: bool,
    kubernetes_version: str | None,
    config: Path | None,
    form: str,
    strict: bool,
    fix: bool,
    allow_empty: bool,
    kubeconfig: str | None,
    context: str | None,
    namespaces: tuple[str, ...],
) -> None:
    """Find mistakes in labels, selectors and slice ownership.

    PATH is a file, a folder, or - for standard input.
    """
    if bool(paths) == cluster:
        raise click.UsageError("give files, folders or - for standard input, or else --cluster")
    if fix and (cluster or STDIN in paths):
        raise click.UsageError("--fix changes files, so it cannot go with - or --cluster")
    policy = _policy(config)
    report: Report
    if cluster:
        from slicekit.controller.cli.lint_cluster import lint_cluster

        report = lint_cluster(kubeconfig, context, namespaces, policy, kubernetes_version)
    else:
        linter = Linter(policy, kubernetes_version)
        add = linter.add_fixed if fix else linter.add
        for source in read_all(paths, policy.excludes):
            add(source)
        report = linter.finish(allow_empty=allow_empty)
    show(FORMATS[form](report))
    raise SystemExit(0 if report.passed(strict=strict) else 1)


def _policy(path: Path | None) -> Policy:
    path = path or find_settings(Path.cwd())
    try:
        return Policy.load(path) if path else Policy()
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None

"""Putting results into the manual: its tables, and a chart."""

import re
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from perf.race.workloads import Runs
from perf.results import Results
from perf.summary import NAMES, RACE_FIGURES, number, summary

_TABLES = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
_ROLLOUT_PANELS = ("megabytes", "all_writes", "readiness_mean_ms", "urgent_p99_ms")
_STEADY_PANELS = ("cpu_ms", "delay_p99_ms", "memory_mb", "cold_start_s")
_COLOURS = {"go": "#8c959f", "slicekit": "#0969da", "kopf": "#d4a72c"}
_MARGIN, _PANEL_WIDTH, _HEADING, _LONGEST_BAR, _LINE = 72, 200, 48, 140, 20


def update(results: Results, page: Path) -> None:
    """The tables of other workloads stay, after these."""

    def merged(old: re.Match[str]) -> str:
        new = _sections(summary(results))
        kept = [text for title, text in _sections(old[0]).items() if title not in new]
        return "\n\n".join([*new.values(), *kept]) + "\n"

    page.write_text(_TABLES.sub(merged, page.read_text()))
    if results.rollouts or results.race:
        page.with_suffix(".svg").write_text(chart(results))


def _sections(tables: str) -> dict[str, str]:
    """By their headings."""
    return {each.partition("\n")[0]: each for each in re.split(r"\n+(?=### )", tables.strip())}


def chart(results: Results) -> str:
    """A row of bar charts for each workload. Bars are medians, and each panel has its own scale."""
    rows, height = [], 0
    for tables, figures in (results.rollouts, _ROLLOUT_PANELS), (results.race, _STEADY_PANELS):
        for title, runs in tables.items():
            rows += [f'<g transform="translate(0 {height})">', *_row(title, runs, figures), "</g>"]
            height += _HEADING + _LINE * len(runs) + 8
    width = _MARGIN + _PANEL_WIDTH * len(_STEADY_PANELS)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*lines, *rows, "</svg>"]) + "\n"


def _row(title: str, runs: Runs, figures: tuple[str, ...]) -> Iterator[str]:
    tops = {name: _HEADING + _LINE * n for n, name in enumerate(n for n in NAMES if n in runs)}
    yield f'<text x="12" y="22" font-size="14" font-weight="bold">{title}</text>'
    for name, top in tops.items():
        yield f'<text x="12" y="{top + 12}">{NAMES[name]}</text>'
    for column, figure in enumerate(figures):
        left = _MARGIN + column * _PANEL_WIDTH
        values = {name: median(run[figure] for run in runs[name]) for name in tops}
        yield f'<text x="{left}" y="41" fill="#59636e">{RACE_FIGURES[figure]}</text>'
        for name, top in tops.items():
            length = _LONGEST_BAR * values[name] / max(values.values())
            bar = f'x="{left}" y="{top}" width="{length:.1f}" height="15"'
            yield f'<rect {bar} fill="{_COLOURS[name]}"/>'
            yield f'<text x="{left + length + 5:.1f}" y="{top + 12}">{number(values[name])}</text>'

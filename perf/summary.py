"""Results as Markdown tables, beside their targets."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from statistics import median

from perf.race.workloads import Runs
from perf.results import Results

NAMES = {"go": "Go", "slicekit": "slicekit", "kopf": "kopf"}
RACE_FIGURES = {
    "megabytes": "Sent to each node, MB",
    "all_writes": "Writes",
    "readiness_mean_ms": "Delay of readiness, mean, ms",
    "removal_mean_ms": "Delay of removal, mean, ms",
    "urgent_p99_ms": "Delay of either, p99, ms",
    "appearing_p99_ms": "Delay of an unready Pod's appearing, p99, ms",
    "slices": "Slices afterwards",
    "cpu_ms": "CPU per change, ms",
    "server_cpu_ms": "The API server's CPU per change, ms",
    "delay_p50_ms": "Delay, median, ms",
    "delay_p99_ms": "Delay, p99, ms",
    "memory_mb": "Memory, MB",
    "cold_start_s": "Cold start, s",
    "writes": "Writes per change",
    "kilobytes": "kB per change",
    "highest_rate": "Highest rate, changes/s",
    "stale_mean_s": "Stale after a crash, mean, s",
    "stale_most_s": "Stale after a crash, longest, s",
}
# The most that each ratio to Go should be, or with a unit, the figure itself.
RACE_TARGETS = {
    "Rolling update of 1 Service of 1,000 Pods": {
        "megabytes": "0.4",
        "all_writes": "1",
        "readiness_mean_ms": "0.65",
        "removal_mean_ms": "0.65",
        "urgent_p99_ms": "0.8",
    },
    "Rolling update of 100 Services of 10 Pods": {
        "megabytes": "0.95",
        "all_writes": "0.95",
        "readiness_mean_ms": "0.1",
        "removal_mean_ms": "0.1",
    },
    "1 Service of 5,000 Pods": {
        "cpu_ms": "1/16",
        "server_cpu_ms": "0.95",
        "delay_p99_ms": "1/8",
        "memory_mb": "0.55",
        "kilobytes": "0.55",
    },
    "1,000 Services of 10 Pods": {
        "cpu_ms": "1/7",
        "server_cpu_ms": "1",
        "delay_p99_ms": "0.6",
        "memory_mb": "0.48",
    },
    "A leader's crash": {"stale_most_s": "5 s"},
}
# A title, a figure, the figure to divide it by, and the most that the ratio should be.
GROWTH_RATIOS = (
    ("One change among 100,000 items / among 1,000", "one_change[100000]", "one_change[1000]", "2"),
    ("A poll of 100,000 unchanged items / `orjson.dumps`", "poll[none]", "dumps", "5"),
    ("The same, in another order each time", "poll[order]", "dumps", "5"),
    ("The same, with one item changed", "poll[one item]", "dumps", "5"),
    (
        "One record of a feed among 100,000 / among 1,000",
        "one_record[100000]",
        "one_record[1000]",
        "2",
    ),
    (
        "One change beside a second source of 100,000 / alone",
        "sources.beside",
        "sources.alone",
        "1.5",
    ),
    (
        "One instance of a catalog, in a service of 5,000 / of 50",
        "catalog.large",
        "catalog.small",
        "1.5",
    ),
    ("Matching 10,000 selectors / 100", "matching[10000]", "matching[100]", "2"),
    (
        "CPU per Pod at 150,000 / at 15,000",
        "replay[150000].per_pod",
        "replay[15000].per_pod",
        "1.5",
    ),
    ("Linting 10 MB / PyYAML's C `compose_all`", "lint[10MB]", "compose_all[10MB]", "3"),
    ("Linting 10 MB / 1 MB", "lint[10MB]", "lint[1MB]", "11"),
    ("Linting 20,000 objects with near misses / 2,000", "misses[20000]", "misses[2000]", "12"),
)
WATCH_RATIOS = (
    (
        "Memory of `pod-backends` with 8,000 Pods elsewhere / with none, MB",
        "beside_mb",
        "alone_mb",
        "1.05",
    ),
    (
        "Its CPU while those change for 20 s / while nothing does, s",
        "beside_cpu",
        "alone_cpu",
        None,
    ),
    ("Memory of `services` with `pod-backends` / alone, MB", "both_mb", "one_mb", "1.15"),
)
REPLAY_FIGURES = {
    "memory_mb": "Peak memory",
    "start": "CPU to list and publish everything",
    "per_change": "CPU per change",
    "relist": "CPU to list all Pods again",
    "longest_wait": "Longest hold on the event loop",
}


def summary(results: Results) -> str:
    parts = []

    def add(title: str, runs: int, rows: Iterator[list[str]]) -> None:
        basis = "One run" if runs == 1 else f"The median of {runs} runs and their range"
        parts.extend([f"### {title}", f"{basis}, on {results.machine}.", _table(rows)])

    for title, runs in results.tables.items():
        add(title, len(runs["slicekit"]), _race_rows(runs, RACE_TARGETS.get(title, {})))
    if results.watches:
        add("Watches", len(results.watches), _watch_rows(results.watches))
    if growth := results.growth:
        add("Growth", len(growth), _ratio_rows(growth))
        if "replay[150000]" in growth[0]:
            add("The largest cluster", len(growth), _replay_rows(growth))
    return "\n\n".join(parts) + "\n"


def _race_rows(runs: Runs, targets: dict[str, str]) -> Iterator[list[str]]:
    names = [name for name in NAMES if name in runs]
    yield ["", *(NAMES[name] for name in names), "slicekit / Go", "Target"]
    for figure, title in RACE_FIGURES.items():
        values = {name: [run[figure] for run in runs[name] if figure in run] for name in names}
        cells = [spread(values[name]) for name in names]
        if figure == "highest_rate":
            # The API server, on the same cores, could not take the next rate.
            is_capped = (all(r.get("rate_limited_by") != "delay" for r in runs[n]) for n in names)
            cells = [
                f"at least {cell}" if cell and capped else cell
                for cell, capped in zip(cells, is_capped, strict=True)
            ]
            values["go"] = []
        if values["slicekit"]:
            ratios = [a / b for a, b in zip(values["slicekit"], values.get("go", ()), strict=False)]
            target = targets.get(figure, "")
            judged = values["slicekit"] if target.endswith(" s") else ratios
            yield [title, *cells, spread(ratios), _verdict(judged, target)]


def _watch_rows(runs: list[dict[str, float]]) -> Iterator[list[str]]:
    yield ["", "Figure", "Against", "Ratio", "Target"]
    for title, figure, yardstick, target in WATCH_RATIOS:
        cells = [spread([run[name] for run in runs]) for name in (figure, yardstick)]
        ratios = [run[figure] / run[yardstick] for run in runs]
        yield [title, *cells, spread(ratios), _verdict(ratios, target)]


def _ratio_rows(growth: list[dict[str, float]]) -> Iterator[list[str]]:
    yield ["", "Time", "Against", "Ratio", "Target"]
    for title, figure, yardstick, target in GROWTH_RATIOS:
        if figure in growth[0]:
            times = [_duration([run[name] for run in growth]) for name in (figure, yardstick)]
            ratios = [run[figure] / run[yardstick] for run in growth]
            yield [title, *times, spread(ratios), _verdict(ratios, target)]


def _replay_rows(growth: list[dict[str, float]]) -> Iterator[list[str]]:
    yield ["", "15,000 Pods, 1,000 Services", "150,000 Pods, 10,000 Services"]
    for figure, title in REPLAY_FIGURES.items():
        columns = ([run[f"replay[{n}].{figure}"] for run in growth] for n in (15_000, 150_000))
        cells = [f"{spread(each)} MB" if "_mb" in figure else _duration(each) for each in columns]
        yield [title, *cells]


def spread(values: Sequence[float]) -> str:
    """The median, and the range if there is one."""
    if not values:
        return ""
    low, middle, high = map(number, (min(values), median(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.{3 if value >= 1 else 2}g}"


def _duration(seconds: Sequence[float]) -> str:
    middle = median(seconds)
    unit, scale = ("s", 1) if middle >= 1 else ("ms", 1e3) if middle >= 1e-3 else ("µs", 1e6)
    return f"{spread([each * scale for each in seconds])} {unit}"


def _verdict(ratios: Sequence[float], target: str | None) -> str:
    if not target or not ratios:
        return ""
    is_met = median(ratios) <= Fraction(target.removesuffix(" s"))
    return f"at most {target}: {'met' if is_met else '**missed**'}"


def _table(rows: Iterator[list[str]] | list[list[str]]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *body])

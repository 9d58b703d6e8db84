"""The result type of every benchmark, timing functions, and the Markdown table of results."""

import time
from collections.abc import Callable, Iterable
from statistics import median
from typing import NamedTuple

import psutil

MILLISECONDS_PER_SECOND = 1e3
MICROSECONDS_PER_SECOND = 1e6
# From this magnitude on, three significant digits would be printed with an exponent.
_MIN_THOUSANDS_SEPARATED = 999.5


class Measurement(NamedTuple):
    """One result. `target` is the minimum ratio if there is a baseline, and otherwise a bound on `value`."""

    description: str
    value: float
    unit: str
    baseline_name: str = ""
    baseline_value: float | None = None
    target: float | None = None
    higher_is_better: bool = False

    @property
    def ratio(self) -> float | None:
        """The factor by which `value` is better than `baseline_value`, or None without a baseline."""
        if self.baseline_value is None:
            return None
        numerator = self.value if self.higher_is_better else self.baseline_value
        denominator = self.baseline_value if self.higher_is_better else self.value
        return numerator / denominator if denominator else float("inf")

    @property
    def is_target_met(self) -> bool:
        if self.target is None:
            return True
        if self.ratio is not None:
            return self.ratio >= self.target
        return self.value >= self.target if self.higher_is_better else self.value <= self.target


def measure_cpu_seconds(function: Callable[[], object], repeat_count: int = 3) -> float:
    """Return the minimum CPU time of `repeat_count` calls. Other load on the machine can only increase the time."""
    durations_s = []
    for _ in range(repeat_count):
        start_s = time.process_time()
        function()
        durations_s.append(time.process_time() - start_s)
    return min(durations_s)


def measure_alternately(*measure_functions: Callable[[], float], round_count: int = 5) -> list[float]:
    """Return the median result of each function. The calls alternate, because a shared machine's speed drifts."""
    rounds = [[measure() for measure in measure_functions] for _ in range(round_count)]
    return [median(results) for results in zip(*rounds, strict=True)]


def get_process_cpu_seconds(pid: int) -> float:
    """Return the user and system CPU time used so far by process `pid` and its running descendants."""
    parent = psutil.Process(pid)
    cpu_times = [process.cpu_times() for process in (parent, *parent.children(recursive=True))]
    return sum(times.user + times.system for times in cpu_times)


def print_measurements(measurements: Iterable[Measurement]) -> None:
    """Print a Markdown table, with each row written as soon as it is measured."""
    print("| Measurement | streamrcf | Baseline | Baseline result | Ratio | Target |\n|---|---|---|---|---|---|")
    for measurement in measurements:
        print("| " + " | ".join(_format_columns(measurement)) + " |", flush=True)


def _format_columns(measurement: Measurement) -> list[str]:
    if measurement.target is None:
        target = ""
    elif measurement.baseline_value is None:
        bound = "at least" if measurement.higher_is_better else "at most"
        target = f"{bound} {_format_value(measurement.target, measurement.unit)}"
    else:
        target = f"{measurement.target:g}x"
    return [
        measurement.description,
        _format_value(measurement.value, measurement.unit),
        measurement.baseline_name,
        _format_value(measurement.baseline_value, measurement.unit),
        "" if measurement.ratio is None else f"{_format_value(measurement.ratio)}x",
        target if measurement.is_target_met else f"{target}, missed",
    ]


def _format_value(value: float | None, unit: str = "") -> str:
    if value is None:
        return ""
    number = f"{value:,.0f}" if abs(value) >= _MIN_THOUSANDS_SEPARATED else f"{value:.3g}"
    return f"{number} {unit}".strip()

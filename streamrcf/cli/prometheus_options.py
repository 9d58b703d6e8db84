"""The options with which `backfill` and `score` read history from Prometheus."""

import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import click

from streamrcf.cli.time_options import DURATION, TIME
from streamrcf.time_units import SECOND_MS, WEEK_MS

if TYPE_CHECKING:
    from streamrcf.config.settings import Settings
    from streamrcf.prometheus.history import HistoryQuery

# Long enough to learn and confirm a weekly season.
_DEFAULT_HISTORY_MS = 4 * WEEK_MS

_OPTIONS = (
    click.option("--prometheus", "url", metavar="URL", help="Read from this Prometheus-compatible API."),
    click.option(
        "--match", "selectors", multiple=True, metavar="SELECTOR", help="Read these series of it. May be repeated."
    ),
    click.option("--since", type=TIME, help="Read from this age or time. [default: 28d]"),
    click.option("--until", type=TIME, help="Read up to this age or time. [default: now]"),
    click.option("--step", type=DURATION, help="Read one value per step. [default: every sample]"),
)


class PrometheusFlags(NamedTuple):
    """The values of the options, with times and durations in milliseconds."""

    url: str | None
    selectors: tuple[str, ...]
    since_ms: int | None
    until_ms: int | None
    step_ms: int | None

    def build_query(self, settings: "Settings") -> "HistoryQuery | None":
        """Return the query, or None if no option is given. `settings` must have been loaded with `url`."""
        if not any(self):
            return None
        from streamrcf.prometheus.history import HistoryQuery

        if not self.selectors:
            raise click.UsageError("""Select the series with --match, as in --match '{job="api"}'.""")
        if not settings.prometheus.url:
            raise click.UsageError("Give the server's address with --prometheus URL, or in prometheus.url.")
        now_ms = int(time.time() * SECOND_MS)
        end_ms = now_ms if self.until_ms is None else min(self.until_ms, now_ms)
        start_ms = end_ms - _DEFAULT_HISTORY_MS if self.since_ms is None else self.since_ms
        if not 0 <= start_ms < end_ms:
            raise click.UsageError("--since must be after 1970, and before --until and the present.")
        return HistoryQuery(self.selectors, start_ms, end_ms, self.step_ms)


def add_prometheus_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to `command`, which receives them as the PrometheusFlags `prometheus`."""

    @functools.wraps(command)
    def call_command(
        url: str | None,
        selectors: tuple[str, ...],
        since: int | None,
        until: int | None,
        step: int | None,
        **arguments: object,
    ) -> None:
        command(prometheus=PrometheusFlags(url, selectors, since, until, step), **arguments)

    decorated: Callable[..., None] = call_command
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated

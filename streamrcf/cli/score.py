"""The `streamrcf score` command."""

import logging
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import click

from streamrcf.cli import options, table_options
from streamrcf.cli.progress import show_progress
from streamrcf.cli.prometheus_options import PrometheusFlags, add_prometheus_options
from streamrcf.time_units import SECOND_MS

log = logging.getLogger(__name__)


@click.command("score")
@click.argument("files", nargs=-1, type=table_options.FILE_PATH, metavar="FILE...")
@options.config
@click.option(
    "--scores", type=table_options.FILE_PATH, metavar="OUT", help="Write each point's score here, as JSON Lines."
)
@click.option("--alerts", type=table_options.FILE_PATH, metavar="OUT", help="Write the alerts here, as JSON Lines.")
@click.option("--pages", type=table_options.FILE_PATH, metavar="OUT", help="Write the pages here, as JSON Lines.")
@click.option(
    "--report", type=table_options.FILE_PATH, metavar="OUT.html", help="Write a page of charts and alert counts."
)
@table_options.rejected
@click.option("--sensitivity", type=float, help="From 0 to 1; higher alerts on smaller changes. [default: 0.5]")
@add_prometheus_options
@table_options.add_point_options
@click.option("--label", metavar="COLUMN", help="The column that marks known incidents, for the report.")
@click.option("--time-zone", metavar="ZONE", help="Of times without an offset, and of seasons. [default: UTC]")
def score_files(
    files: tuple[Path, ...],
    config: Path | None,
    scores: Path | None,
    alerts: Path | None,
    pages: Path | None,
    report: Path | None,
    rejected: Path | None,
    sensitivity: float | None,
    time_zone: str | None,
    prometheus: PrometheusFlags,
    **flags: object,
) -> None:
    """Run the detector over files or Prometheus, with no broker.

    A FILE is CSV, TSV, JSON Lines or Parquet, gzipped or not; - is standard input. Without a series column, the
    file's name names the series. Without a value column, all numeric columns form one multivariate series.
    """
    if not files and not any(prometheus) and sys.stdin.isatty():
        raise click.UsageError("Give a FILE, or pipe a table in.")
    import orjson

    from streamrcf.backtest.backtest_runner import BacktestRunner
    from streamrcf.backtest.html_report import HtmlReport
    from streamrcf.cli.printing import print_alert
    from streamrcf.cli.signals import unwind_on_signal
    from streamrcf.config.loader import load_settings
    from streamrcf.detect.rules import RuleSet
    from streamrcf.files.input_file import STANDARD_STREAM
    from streamrcf.files.output_files import check_outputs, is_standard_output, open_output
    from streamrcf.files.point_store import PointStore
    from streamrcf.files.workspace import open_workspace

    zone = {"time_zone": time_zone}
    settings = load_settings(
        config,
        files=table_options.drop_omitted_flags(flags),
        input=zone,
        detector={"sensitivity": sensitivity, **zone},
        prometheus={"url": prometheus.url},
    )
    query = prometheus.build_query(settings)
    files = tuple(dict.fromkeys(files)) if files or query else (STANDARD_STREAM,)
    outputs = {"--scores": scores, "--alerts": alerts, "--pages": pages, "--report": report, "--rejected": rejected}
    check_outputs(outputs, [*files, config] if config else files)

    with unwind_on_signal(), open_workspace() as workspace:
        now_ms = int(time.time() * SECOND_MS)
        rule_set = RuleSet(settings.detector, settings.rules)
        store = PointStore(
            workspace,
            settings.files,
            settings.input,
            settings.topic[0],
            now_ms=now_ms,
            get_configured_kind=lambda name: rule_set.resolve_settings(name).settings.kind,
        )
        if query:
            from streamrcf.prometheus.history import iter_history

            with show_progress("Querying", query.duration_ms) as advance_progress:
                store.add_points("Prometheus", iter_history(settings, query, advance_progress))
        with show_progress("Reading", len(files) + 1 if len(files) > 1 else None) as advance_progress:
            for path in files:
                store.add_file(path)
                advance_progress(1)
            point_count = store.sort_points()
        html_report = HtmlReport(store, settings) if report else None
        with (
            show_progress("Scoring", point_count) as advance_progress,
            open_output(scores) if scores else nullcontext() as output_file,
        ):
            runner = BacktestRunner(store, settings, html_report, advance_progress)
            raised_alerts, page_records = runner.run(output_file, should_group=bool(pages or report))
        if alerts:
            with open_output(alerts) as output_file:
                output_file.writelines(alert.json for alert in raised_alerts)
        if pages:
            with open_output(pages) as output_file:
                output_file.writelines(orjson.dumps(page) + b"\n" for page in page_records)
        if report and html_report:
            html_report.add_pages(page_records)
            with open_output(report) as output_file:
                output_file.write(html_report.render_page())
        if rejected:
            store.rejected_rows.write_json_lines(rejected)
        if not any(map(is_standard_output, outputs.values())) and not (
            sys.stdout.isatty() and (alerts or pages or report)
        ):
            for alert in raised_alerts:
                print_alert(orjson.loads(alert.json))
        store.rejected_rows.log_summary()
        firing_count = sum(alert.is_firing for alert in raised_alerts)
        counts = (point_count, store.count_series(), firing_count)
        log.info("points: %s, series: %s, firing alerts: %s", *(f"{count:,}" for count in counts))
        if pages:
            log.info("firing pages: %s", f"{sum(page['status'] == 'firing' for page in page_records):,}")

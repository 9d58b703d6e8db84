"""The Prometheus metrics of the worker. /metrics also has the standard process metrics."""

from functools import partial

from prometheus_client import Counter, Gauge, Summary, disable_created_metrics

_NAMESPACE = "streamrcf"

disable_created_metrics()
_create_counter = partial(Counter, namespace=_NAMESPACE)
_create_gauge = partial(Gauge, namespace=_NAMESPACE)

records_read = _create_counter("records_read", "Records read from the input topics.")
points_skipped = _create_counter("points_skipped", "Points excluded by the input settings.")
points_scored = _create_counter("points_scored", "Points scored.")
alerts = _create_counter("alerts", "Alerts published.", ["status"])
pages = _create_counter("pages", "Page records published.", ["status"])
points_backfilled = _create_counter("points_backfilled", "Points of backfilled history learned.")
rejections = _create_counter("rejected", "Records and points rejected.", ["cause"])
lost_records = _create_counter("lost_records", "Records that Kafka lost or that cannot be read.", ["topic"])
series_loads = _create_counter("series_loads", "Series rebuilt from their stored history.")
changelog_bytes = _create_counter("changelog_bytes", "Bytes written to the changelog, before compression.")

lag_records = _create_gauge("lag_records", "Unprocessed records in the input and repartition topics.", ["stage"])
lag_seconds = _create_gauge("lag_seconds", "Time by which the worker lags behind its input.")
partition_count = _create_gauge("partitions", "Repartition partitions that this process scores.")
series_count = _create_gauge("series", "Series in those partitions.")
member_count = _create_gauge("members", "Members of derived series in those partitions.")
loaded_series_count = _create_gauge("resident_series", "Series whose forests are in memory.")
memory_budget_bytes = _create_gauge("memory_budget_bytes", "Memory budget of this process.")
memory_required_bytes = _create_gauge("memory_needed_bytes", "Budget at which all its series would stay in memory.")
settings_file_valid = _create_gauge("settings_file_valid", "0 while the changed settings file is refused, else 1.")
last_checkpoint_time = _create_gauge("last_checkpoint_timestamp_seconds", "Unix time of the last checkpoint's end.")
checkpoint_seconds = Summary("checkpoint_seconds", "Time spent on checkpoints.", namespace=_NAMESPACE)

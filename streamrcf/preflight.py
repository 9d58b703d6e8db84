"""The checks of `streamrcf check`: what a worker would find with the given settings. Nothing is changed."""

import os
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from rich.filesize import decimal as format_bytes

from streamrcf.config.settings import Settings
from streamrcf.derive.plan import DerivePlan
from streamrcf.derive.preview import SourcePreview, preview_derived_series
from streamrcf.detect.engine.buffer_layout import estimate_series_bytes
from streamrcf.detect.rules import RuleSet, find_rule_warnings
from streamrcf.errors import StreamrcfError
from streamrcf.formats.decode_errors import RegistryUnavailableError
from streamrcf.formats.decoded_batch import DecodedBatch
from streamrcf.formats.decoder import TopicDecoder
from streamrcf.formats.point_views import build_point_views, format_point_view
from streamrcf.formats.text_values import format_excerpt
from streamrcf.kafka.admin.client import TopicInfo
from streamrcf.kafka.admin.provisioning import TopicProvisioner
from streamrcf.kafka.client_errors import translate_kafka_errors
from streamrcf.kafka.fetch_result import KafkaRecord
from streamrcf.kafka.sampling import sample_newest_records
from streamrcf.kafka.topics import RECOMMENDED_REPLICA_COUNT, TopicNames
from streamrcf.points import Points, Series, is_in_future
from streamrcf.processing.memory_budget import MEMBER_BYTES, OVERHEAD_BYTES, SERIES_OVERHEAD_BYTES
from streamrcf.rejection_causes import RejectionCause
from streamrcf.worker.runtime.memory_limit import get_memory_budget_bytes

# The examples of one topic fit on a screen.
_MAX_EXAMPLE_RECORDS = 3
_MAX_EXAMPLE_POINTS = 4
_MAX_EXAMPLE_SERIES = 12
# Bounds the memory for the preview of derived series, for each topic.
_MAX_PREVIEW_POINTS = 500_000

FindingStatus = Literal["ok", "warning", "failed"]


class Finding(NamedTuple):
    """The result of one check. Its field names are those of the command's JSON output."""

    check: str
    status: FindingStatus
    message: str
    details: tuple[str, ...] = ()


class _SampleSummary:
    """Counts and examples of one topic's sample, which is decoded in batches of limited size."""

    def __init__(self, topic: str, max_series: int) -> None:
        self.series_by_name: dict[str, Series] = {}
        self.preview_batches: list[Points] = []
        self._topic = topic
        self._max_series = max_series
        self._record_count = 0
        self._point_count = 0
        self._skipped_count = 0
        self._future_count = 0
        self._rejection_counts: Counter[RejectionCause] = Counter()
        # The detail and the record of the last rejection with each cause.
        self._last_rejections: dict[RejectionCause, tuple[str, KafkaRecord]] = {}
        self._examples: list[list[str]] = []

    def add_batch(self, records: list[KafkaRecord], decoded: DecodedBatch) -> None:
        points = decoded.points
        self._record_count += decoded.record_count
        if self._point_count < _MAX_PREVIEW_POINTS:
            self.preview_batches.append(points)
        self._point_count += len(points)
        self._skipped_count += decoded.skipped_count
        self._future_count += int(is_in_future(points.time_ms, int(time.time() * 1000)).sum())
        # Beyond the limit, more series would only cost memory.
        if len(self.series_by_name) <= self._max_series:
            self.series_by_name |= {series.name: series for series in points.series}
        for rejection in decoded.rejections:
            self._rejection_counts[rejection.cause] += 1
            self._last_rejections[rejection.cause] = (rejection.detail, records[rejection.record_index])
        for record_index in sorted(set(decoded.record_indices.tolist()))[-_MAX_EXAMPLE_RECORDS:]:
            self._examples.append(list(_format_example(records[record_index], record_index, decoded)))

    def iter_findings(self) -> Iterator[Finding]:
        if not self._record_count:
            yield Finding("records", "warning", f"{self._topic} has no records yet")
            return
        message = (
            f"the newest {_format_count(self._record_count, 'record')} of {self._topic}: "
            f"{_format_count(self._point_count, 'point')} in {len(self.series_by_name):,} series, "
            f"{self._skipped_count:,} skipped"
        )
        example_lines = tuple(line for example in self._examples[-_MAX_EXAMPLE_RECORDS:] for line in example)
        yield Finding("records", "ok" if self._point_count else "failed", message, example_lines)
        for cause, (detail, record) in self._last_rejections.items():
            message = f"{self._rejection_counts[cause]:,} would be rejected as {cause}: {detail}"
            yield Finding("records", "warning", message, (_describe_record(record),))
        if self._future_count:
            status: FindingStatus = "failed" if self._future_count == self._point_count else "warning"
            message = (
                f"{self._future_count:,} would be rejected as {RejectionCause.TIME_IN_FUTURE}: check the time's unit"
            )
            yield Finding("records", status, message)


async def run_preflight_checks(settings: Settings, expected_series: int | None = None) -> AsyncIterator[Finding]:
    """Yield the findings in order. Raise StreamrcfError at the first problem that would stop a worker from starting.

    The memory estimate is for `expected_series` series, or for as many as the sampled records have.
    """
    rule_set = RuleSet(settings.detector, settings.rules)
    decoders = {
        topic: TopicDecoder(settings.input, topic, lambda name: rule_set.resolve_settings(name).settings.kind)
        for topic in settings.topic
    }
    provisioner = TopicProvisioner(settings)
    if settings.data_dir:
        _check_data_directory(settings.data_dir.absolute())
    yield Finding("settings", "ok", f"app {settings.app_id} reads {', '.join(settings.topic)}")
    for topic in sorted(settings.input.topics.keys() - set(settings.topic)):
        yield Finding("settings", "warning", f"input.topics names {topic}, which is not read")
    series_by_name: dict[str, Series] = {}
    preview_batches: list[Points] = []
    async with provisioner:
        yield _describe_connection(settings, provisioner.broker_count)
        with translate_kafka_errors():
            missing_specs = await provisioner.find_missing_topics()
            message = "the worker will create these" if missing_specs else "all exist, with valid settings and ACLs"
            yield Finding("topics", "ok", message, tuple(map(str, missing_specs)))
            own_topics = await provisioner.describe_topics(TopicNames(settings.app_id).all_names)
            for finding in _check_replication(own_topics, provisioner.broker_count, len(missing_specs)):
                yield finding
            for topic, topic_info in (await provisioner.describe_topics(settings.topic)).items():
                records = await sample_newest_records(provisioner.cluster_client, topic, topic_info.partition_count)
                summary = _summarize_sample(topic, records, decoders[topic], settings.worker.max_series)
                series_by_name |= summary.series_by_name
                preview_batches += summary.preview_batches
                for finding in summary.iter_findings():
                    yield finding
                while diagnostic := decoders[topic].pop_diagnostic():
                    yield Finding("records", "warning", diagnostic)
    plan = DerivePlan(settings)
    roles = [(series, plan.classify_series(series)) for series in series_by_name.values()]
    derived_series: list[Series] = []
    if series_by_name:
        for rule_name, preview in preview_derived_series(plan, preview_batches).items():
            derived_series += map(Series, preview.values_by_name)
            if rule_name or preview.member_count:
                yield _describe_preview(rule_name, preview)
        for warning in find_rule_warnings(rule_set, [*series_by_name.values(), *derived_series]):
            yield Finding("rules", "warning", warning)
    scored_series = [series for series, role in roles if role.is_scored] + derived_series
    member_count = sum(len(role.memberships) for _, role in roles)
    yield _estimate_memory(settings, rule_set, scored_series, member_count, expected_series)


def _describe_preview(rule_name: str | None, preview: SourcePreview) -> Finding:
    """Describe what the rule `rule_name` yields, or for None what is derived automatically."""
    if not preview.member_count:
        return Finding("derive", "warning", f"{rule_name} selects none of these series")
    message = (
        f"{rule_name or 'with no settings'}: {len(preview.values_by_name):,} derived series "
        f"from {_format_count(preview.member_count, 'member')}"
    )
    lines = [f"{name} = {value:.6g}" for name, value in preview.values_by_name.items()]
    lines += [f"{name}: no value from these records" for name in preview.waiting_families]
    if len(lines) > _MAX_EXAMPLE_SERIES:
        lines[_MAX_EXAMPLE_SERIES:] = [f"and {len(lines) - _MAX_EXAMPLE_SERIES:,} more"]
    if preview.waiting_families:
        lines.append("a rate needs two samples of a member, and arithmetic needs equal labels on both sides")
    return Finding("derive", "ok", message, tuple(lines))


def _check_data_directory(directory: Path) -> None:
    nearest_existing = next(filter(os.path.exists, (directory, *directory.parents)))
    if not (nearest_existing.is_dir() and os.access(nearest_existing, os.W_OK | os.X_OK)):
        raise StreamrcfError(
            f"cannot use the data directory {directory}: {nearest_existing} is not a writable directory"
        )


def _describe_connection(settings: Settings, broker_count: int) -> Finding:
    security = settings.security
    encryption = ("mutual TLS" if security.cert_file else "TLS") if security.uses_tls else "no encryption"
    authentication = f", authenticated with {security.sasl}" if security.sasl else ""
    message = f"{_format_count(broker_count, 'broker')}, {encryption}{authentication}"
    return Finding("connection", "warning" if security.sasl and not security.uses_tls else "ok", message)


def _check_replication(own_topics: Mapping[str, TopicInfo], broker_count: int, missing_count: int) -> Iterator[Finding]:
    details = [
        f"{name} has {_format_count(topic_info.replica_count, 'replica')}"
        for name, topic_info in own_topics.items()
        if topic_info.replica_count < RECOMMENDED_REPLICA_COUNT
    ]
    if missing_count and broker_count < RECOMMENDED_REPLICA_COUNT:
        details.append(f"new topics get {_format_count(broker_count, 'replica')}, one for each broker")
    if details:
        message = (
            f"with fewer than {RECOMMENDED_REPLICA_COUNT} replicas, a broker failure can lose acknowledged records"
        )
        yield Finding("replication", "warning", message, tuple(details))


def _summarize_sample(topic: str, records: list[KafkaRecord], decoder: TopicDecoder, max_series: int) -> _SampleSummary:
    summary = _SampleSummary(topic, max_series)
    while records:
        try:
            decoded = decoder.decode_prefix(records)
        except RegistryUnavailableError as error:
            raise StreamrcfError(str(error)) from None
        summary.add_batch(records, decoded)
        records = records[decoded.record_count :]
    return summary


def _format_example(record: KafkaRecord, record_index: int, decoded: DecodedBatch) -> Iterator[str]:
    yield _describe_record(record)
    (rows,) = (decoded.record_indices == record_index).nonzero()
    for view in build_point_views(decoded.points.take(rows[:_MAX_EXAMPLE_POINTS])):
        yield f"  -> {format_point_view(view)}"
    if len(rows) > _MAX_EXAMPLE_POINTS:
        yield f"  -> and {len(rows) - _MAX_EXAMPLE_POINTS:,} more"


def _estimate_memory(
    settings: Settings, rule_set: RuleSet, sampled_series: list[Series], member_count: int, expected_series: int | None
) -> Finding:
    """Estimate the memory of series like `sampled_series` after their warm-up, if all are on this machine.

    Derived series have `member_count` members for every `len(sampled_series)` scored series.
    """
    worker = settings.worker
    estimate_bytes = cache(estimate_series_bytes)
    model_sizes = [
        estimate_bytes(rule_set.resolve_settings(series.name), len(series.columns) or 1)
        for series in sampled_series or [Series("")]
    ]
    bytes_per_series = (sum(model_sizes) + member_count * MEMBER_BYTES) // len(model_sizes) + SERIES_OVERHEAD_BYTES
    series_count = expected_series or len(sampled_series)
    overhead_bytes = worker.processes * OVERHEAD_BYTES
    budget_bytes = get_memory_budget_bytes(worker)
    required_bytes = overhead_bytes + series_count * bytes_per_series
    capacity = max(budget_bytes - overhead_bytes, 0) // bytes_per_series
    warnings = []
    if required_bytes > budget_bytes:
        warnings.append("results stay the same, but lag grows: raise worker.memory, or add workers")
    if series_count > worker.max_series:
        warnings.append(f"series past worker.max_series ({worker.max_series:,}) are rejected")
    message = (
        f"{series_count:,} series need {format_bytes(required_bytes)} of the budget of {format_bytes(budget_bytes)}"
    )
    estimate = f"a series takes {format_bytes(bytes_per_series)}, so the budget holds {capacity:,}"
    return Finding("memory", "warning" if warnings else "ok", message, (estimate, *warnings))


def _describe_record(record: KafkaRecord) -> str:
    return f"partition {record.partition}, offset {record.offset}: {format_excerpt(record.value)}"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

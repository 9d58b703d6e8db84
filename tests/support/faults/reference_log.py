"""The repartition records that an uninterrupted worker would have processed, across truncations of the topic."""

from collections import Counter, defaultdict

from streamrcf.config.loader import load_settings
from streamrcf.processing.payloads import GROUPING_PARTITION
from streamrcf.processing.repartition_record import RepartitionRecord
from streamrcf.state.rocksdb import RocksDBPartition
from streamrcf.state.store import apply_changelog_records, read_latest_marker
from tests.support.replay import OUTPUT_NAMES, receive_evidence, replay_partitions


class ReferenceLog:
    """Without a truncation, this is the repartition topic. Lost records stay in it if the state had learned them."""

    def __init__(self, app):
        self._app = app
        # A later change of the rules is a record of the topic.
        self._settings = load_settings(app.config_path)
        # By partition: the records up to the last truncation, and the offset at which the topic continues them.
        self._earlier_records = defaultdict(list)
        self._next_offsets = defaultdict(int)
        # For each truncation that removed unlearned records: the partition's records as they were just before.
        self._discarded_histories = []

    def read_new_records(self, partition):
        """Return (offset, value) for each record that `partition` has received since its last truncation."""
        topic = self._app.topic_names.repartition
        records = self._app.kafka.read_records(topic, {partition: self._next_offsets[partition]})
        return [(record.offset(), record.value()) for record in records]

    def find_last_point_offset(self, partition):
        records = reversed(self.read_new_records(partition))
        return next(offset for offset, value in records if RepartitionRecord.deserialize(value).sourced_points)

    def read_checkpoint_offset(self, partition):
        """Return the repartition offset from which a restore of the last checkpoint of `partition` replays."""
        records = self._app.kafka.read_records(self._app.topic_names.changelog, {partition: 0})
        database = RocksDBPartition(self._app.directory / "changelog-copy")
        apply_changelog_records(database, [(record.offset(), record.key(), record.value()) for record in records], 0)
        marker = read_latest_marker(database)
        database.delete_database()
        return marker.next_offset if marker else 0

    def record_truncation(self, partition, records, truncation_offset, learned_offset):
        """Record that `partition` lost its records from `truncation_offset` on.

        `records` is the last result of read_new_records, and the state has learned those before `learned_offset`.
        """
        kept_records = [record for record in records if record[0] < max(truncation_offset, learned_offset)]
        if len(kept_records) < len(records):
            self._discarded_histories.append({partition: self._earlier_records[partition] + records})
        self._earlier_records[partition] += kept_records
        self._next_offsets[partition] = truncation_offset

    def compute_reference_output(self):
        """Return the output of a replay up to the committed offsets. The workers must have stopped gracefully."""
        committed_offsets = self._app.kafka.get_committed_offsets(self._app.app_id, self._app.topic_names.repartition)
        records_by_partition = {
            partition: self._earlier_records[partition]
            + [record for record in self.read_new_records(partition) if record[0] < committed_offsets[partition]]
            for partition in range(self._settings.worker.partitions)
        }
        return replay_partitions(self._settings, records_by_partition, self._app.directory)

    def assert_evidence_received_once(self, expected_rows):
        """Assert that the grouper gets each of `expected_rows` once, unless Kafka lost its report."""
        records = self._earlier_records[GROUPING_PARTITION] + self.read_new_records(GROUPING_PARTITION)
        received_counts = Counter(receive_evidence(value for _, value in records))
        repeated_rows = [row for row, count in received_counts.items() if count > 1]
        assert not repeated_rows, f"{len(repeated_rows)} rows reached the grouper twice: {repeated_rows[:3]}"
        missing_rows = set(expected_rows).difference(received_counts)
        for history in self._discarded_histories:
            missing_rows.difference_update(receive_evidence(value for _, value in history.get(GROUPING_PARTITION, ())))
        assert not missing_rows, f"{len(missing_rows)} rows did not reach the grouper: {sorted(missing_rows)[:3]}"

    def compute_discarded_output(self):
        """Return what the workers may have published from records that were lost before the state had learned them."""
        outputs = [
            replay_partitions(self._settings, history, self._app.directory) for history in self._discarded_histories
        ]
        return {name: [record for output in outputs for record in output[name]] for name in OUTPUT_NAMES}

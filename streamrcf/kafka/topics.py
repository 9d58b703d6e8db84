"""The topics that an app owns: their names, their configuration at creation, and the checks of existing ones."""

from collections.abc import Mapping
from dataclasses import dataclass

from streamrcf.errors import StreamrcfError
from streamrcf.time_units import HOUR_MS, WEEK_MS

# With three replicas, acknowledged records survive the loss of a broker while another one is being restarted.
RECOMMENDED_REPLICA_COUNT = 3
_MIB = 1 << 20
# Enough to spread an output over the brokers of a small cluster.
_OUTPUT_PARTITION_COUNT = 3
# The producer's batches stay just below this size.
_MIN_MESSAGE_LIMIT_BYTES = _MIB
_STREAM_CONFIG = {"cleanup.policy": "delete", "retention.ms": str(WEEK_MS), "max.message.bytes": str(2 * _MIB)}
# The active segment is never compacted, and by default it grows to 1 GB or a week. These limits are near the lowest
# that hosted clusters allow.
_CHANGELOG_CONFIG = {
    "cleanup.policy": "compact",
    "segment.bytes": str(64 * _MIB),
    "segment.ms": str(4 * HOUR_MS),
    "max.message.bytes": str(2 * _MIB),
}


@dataclass(frozen=True)
class TopicSpec:
    """The name, partition count and configuration with which a topic is created."""

    name: str
    partition_count: int
    config: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.name} ({self.partition_count} partitions, {', '.join(map('='.join, self.config.items()))})"

    def check_existing_config(self, existing_config: Mapping[str, str]) -> None:
        """Raise StreamrcfError if the topic would lose records with `existing_config`."""
        required_policy = self.config["cleanup.policy"]
        # Some brokers do not report every setting.
        policy = existing_config.get("cleanup.policy", required_policy)
        if policy != required_policy:
            raise StreamrcfError(
                f"topic {self.name} has cleanup.policy={policy}, which would lose records: set it to {required_policy}"
            )
        limit_bytes = int(existing_config.get("max.message.bytes", _MIN_MESSAGE_LIMIT_BYTES))
        if limit_bytes < _MIN_MESSAGE_LIMIT_BYTES:
            raise StreamrcfError(
                f"topic {self.name} has max.message.bytes={limit_bytes}: raise it to {_MIN_MESSAGE_LIMIT_BYTES}"
            )


def build_input_spec(name: str, partition_count: int) -> TopicSpec:
    """Return the spec of an input topic that the demo or the plugin creates for itself."""
    return TopicSpec(name, partition_count, _STREAM_CONFIG)


class TopicNames:
    """The names of the topics of the app `app_id`."""

    def __init__(self, app_id: str) -> None:
        self.repartition = f"{app_id}-points"
        self.changelog = f"{app_id}-state-changelog"
        self.scores = f"{app_id}-scores"
        self.alerts = f"{app_id}-alerts"
        self.pages = f"{app_id}-pages"
        self.rejected = f"{app_id}-rejected"
        self.outputs = (self.scores, self.alerts, self.pages, self.rejected)
        self.all_names = (self.repartition, self.changelog, *self.outputs)

    def build_specs(self, partition_count: int) -> list[TopicSpec]:
        """Return a spec for each of `all_names`. `partition_count` is that of the repartition and changelog topics."""
        return [
            TopicSpec(self.repartition, partition_count, _STREAM_CONFIG),
            TopicSpec(self.changelog, partition_count, _CHANGELOG_CONFIG),
            *(TopicSpec(name, _OUTPUT_PARTITION_COUNT, _STREAM_CONFIG) for name in self.outputs),
        ]

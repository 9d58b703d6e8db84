"""The [worker] settings."""

from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AwareDatetime, ByteSize, Field

from streamrcf.config.base import MAX_PORT, Duration, SettingsSection


class WorkerSettings(SettingsSection):
    start: Literal["earliest", "latest"] | AwareDatetime = Field(
        "earliest", description="Where to begin reading an input topic: earliest, latest, or a time with its offset."
    )
    memory: Annotated[ByteSize, Field(ge=512 * 2**20)] | None = Field(
        None, description="Memory for all processes, as in 4GB; by default 85% of the container, or half the machine."
    )
    processes: int = Field(1, ge=1, le=256, description="Worker processes on this machine; use one per core.")
    partitions: int = Field(
        24, ge=1, le=1024, description="Partition count of a new repartition topic, and the limit of workers."
    )
    standbys: int = Field(1, ge=0, description="Other workers that keep a copy of each partition's stored state.")
    max_series: int = Field(
        250_000,
        ge=1,
        description="Series in the whole group; at the limit, a new one replaces an idle one or is rejected.",
    )
    expire_after: Duration = Field(
        timedelta(days=14), ge=timedelta(seconds=1), description="Running time after which an idle series is deleted."
    )
    checkpoint_every: Duration = Field(
        timedelta(minutes=5),
        gt=timedelta(0),
        description="Maximum interval between checkpoints, and so the maximum replay.",
    )
    session_timeout: Duration = Field(
        timedelta(seconds=8),
        ge=timedelta(seconds=1),
        le=timedelta(seconds=30),
        description="Time without a heartbeat after which a worker is removed from the consumer group.",
    )
    scores: Literal["all", "anomalous", "none"] = Field("all", description="Which scores to publish.")
    scores_every: Duration = Field(
        timedelta(0),
        ge=timedelta(0),
        description="Publish at most one non-anomalous score per series in this interval; 0 publishes all.",
    )
    http_host: str = Field("127.0.0.1", description="Address of /healthz, /readyz and /metrics.")
    http_port: Annotated[int, Field(ge=0, le=MAX_PORT)] | None = Field(
        None,
        description="Port of the first process; others use the following ports. Default: the first free from 8460.",
    )

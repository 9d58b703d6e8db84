"""The [rollup] settings, and [[derive]]."""

from collections import Counter
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field, field_validator

from streamrcf.config.base import Duration, SettingsSection
from streamrcf.config.promql import parse_expression

_DEFAULT_INSTANCE_LABELS = (
    "instance",
    "pod",
    "pod_name",
    "pod_template_hash",
    "controller_revision_hash",
    "kubernetes_pod_name",
    "k8s[._]pod[._]*",
    "k8s[._]replicaset[._]*",
    "container[._]id",
    "container[._]image[._]*",
    "service[._]instance[._]id",
    "service[._]version",
    "process[._]pid",
    "process[._]parent_pid",
    "process[._]command_*",
    "process[._]runtime[._]*",
    "telemetry[._]*",
)


class RollupSettings(SettingsSection):
    """The [rollup] section. `interval`, `grace`, `score_members` and `max_members` also apply to [[derive]]."""

    enabled: bool = Field(True, description="Derive `:rate`, `:error_ratio`, `:mean`, `:p99` and `:max` automatically.")
    instance_labels: tuple[Annotated[str, Field(min_length=1)], ...] = Field(
        _DEFAULT_INSTANCE_LABELS, description="Globs for the labels that change at a deploy, which derived series drop."
    )
    score_members: bool = Field(True, description="Also score the series that feed a derived series.")
    interval: Duration = Field(
        timedelta(minutes=1),
        ge=timedelta(seconds=1),
        le=timedelta(days=1),
        description="Time between the points of a derived series.",
    )
    grace: Duration = Field(
        timedelta(seconds=30),
        ge=timedelta(seconds=1),
        le=timedelta(hours=1),
        description="Event time after the end of an interval for which it waits for samples.",
    )
    max_members: int = Field(250_000, ge=1, description="Members in each partition; further names are rejected.")


class DeriveRule(SettingsSection):
    """A derived series for each label set in the result of `expr`."""

    name: str = Field(pattern=r"^[\w.:/-]{1,200}$", description="The metric name of the result.")
    expr: str = Field(description="A PromQL expression.")

    @field_validator("expr")
    @classmethod
    def _validate_expression(cls, expression: str) -> str:
        parse_expression(expression)
        return expression


def _validate_distinct_names(rules: tuple[DeriveRule, ...]) -> tuple[DeriveRule, ...]:
    for name, count in Counter(rule.name for rule in rules).items():
        if count > 1:
            raise ValueError(f"{count} rules have the name {name}")
    return rules


DeriveRules = Annotated[tuple[DeriveRule, ...], AfterValidator(_validate_distinct_names)]

"""Decides what became of a scored point, and why. It does no I/O."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from streamrcf.detect.rules import RuleSet
from streamrcf.inspection.published_records import PublishedScore
from streamrcf.kafka.alerts import Alert
from streamrcf.processing.mutes import Mute
from streamrcf.records import format_timestamp
from streamrcf.time_units import SECOND_MS

Outcome = Literal["no_score", "warming_up", "normal", "suppressed", "muted", "alerted"]


class Verdict(NamedTuple):
    """`reason` is a sentence. `alert` is the published alert of the incident that was open at the point."""

    outcome: Outcome
    reason: str
    alert: Alert | None = None


def build_verdict(
    series: str, score: PublishedScore, alerts: Sequence[Alert], mutes: Sequence[Mute], rule_set: RuleSet
) -> Verdict:
    """Return the verdict on `score`. `alerts` and `mutes` are those of `series`, oldest first."""
    alert = _find_open_alert(alerts, score)
    if score.warming_up:
        return Verdict("warming_up", "No alert: the series was warming up, or the point has no rate", alert)
    if score.suppressed_by:
        return Verdict(
            "suppressed", f"Held back: {_describe_suppression(series, score.suppressed_by, rule_set)}", alert
        )
    if not score.anomalous:
        reason = "The point is normal, and the incident waits for more such points" if alert else "The point is normal"
        return Verdict("normal", reason, alert)
    # A mute is in wall time, and a point is scored after its own time.
    mute = next((mute for mute in mutes if mute.end_ms > score.time_ms), None)
    if mute and not alert:
        return Verdict("muted", f"Held back: {_describe_mute(mute)}")
    reason = f"Alerted: {_describe_components(score)}"
    if mute and alert and mute.start_ms <= alert.started_at.timestamp() * SECOND_MS < mute.end_ms:
        reason += f"; the alert waited, since {_describe_mute(mute)}"
    return Verdict("alerted", reason, alert)


def _find_open_alert(alerts: Sequence[Alert], score: PublishedScore) -> Alert | None:
    """Return the last firing alert up to `score`, unless its incident had resolved. A silence has no points."""
    past_alerts = [alert for alert in alerts if alert.timestamp <= score.timestamp and alert.kind != "silence"]
    return past_alerts[-1] if past_alerts and past_alerts[-1].is_firing else None


def _describe_mute(mute: Mute) -> str:
    return f"{mute.glob!r} was muted from {format_timestamp(mute.start_ms)} to {format_timestamp(mute.end_ms)}"


def _describe_components(score: PublishedScore) -> str:
    name = max(score.components, key=score.components.__getitem__, default=None)
    if name is None or score.threshold is None or score.components[name] < score.threshold:
        return "the incident is open, and the series has not returned to its reference"
    return f"the {name} component, {score.components[name]:.2f}, reached the threshold of {score.threshold:.2f}"


def _describe_suppression(series: str, cause: str, rule_set: RuleSet) -> str:
    """Describe the `suppressed_by` value `cause`, which is the name of a setting if a rule is the cause."""
    if cause == "recent_incident":
        return "the deviation is much smaller than that of an incident shortly before"
    rules = [rule_set.rules[index] for index in rule_set.find_matching_rules(series)]
    rules = [rule for rule in rules if cause in rule.model_fields_set]
    if not rules:
        return f"a rule that has since been changed set {cause}"
    if cause == "maintenance":
        return f"it is in a maintenance window of the rule for {' or '.join(repr(rule.match) for rule in rules)}"
    return f"the rule for {rules[-1].match!r} sets {cause} = {getattr(rules[-1], cause)!r}"

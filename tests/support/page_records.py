"""Page records as a worker publishes them, for the tests of their readers."""

import uuid

from streamrcf.series_names import parse_series_name
from tests.support.output_records import build_alert

_SHARED_FIELDS = ("id", "status", "timestamp", "started_at", "severity", "level", "historical")
_SUSPECT_FIELDS = ("series", "kind", "severity", "level", "started_at", "value", "expected", "incident", "summary")


def build_page(name="storage", status="firing", severity=0.8, *, suspects=None, age=0.0, **fields):
    """Return a record of the page `name` that is `age` seconds old. `suspects` are series names, by default `name`."""
    alerts = [build_alert(series, severity=severity, age=age) for series in suspects or [name]]
    return {
        **{field: alerts[0][field] for field in _SHARED_FIELDS},
        "page": uuid.uuid5(uuid.NAMESPACE_URL, name).hex,
        "status": status,
        "summary": f"{name}: back to normal" if status == "resolved" else f"{name}: errors 25% (usually 0.1%)",
        "trigger": "rare",
        "incident_count": len(alerts),
        "suspects": list(map(_build_suspect, alerts)),
        **fields,
    }


def _build_suspect(alert):
    metric, labels = parse_series_name(alert["series"])
    return {"metric": metric, "labels": labels, **{field: alert[field] for field in _SUSPECT_FIELDS}}

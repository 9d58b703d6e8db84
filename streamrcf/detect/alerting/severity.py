"""The alert threshold at a sensitivity."""

# The threshold at sensitivity 0, and the inverse of that at sensitivity 1.
_MAX_THRESHOLD = 3.0


def compute_alert_threshold(sensitivity: float) -> float:
    """Return the lowest alert score that alerts at `sensitivity`: 3 at 0, 1 at the default of 0.5, and 1/3 at 1."""
    return float(_MAX_THRESHOLD ** (1 - 2 * sensitivity))

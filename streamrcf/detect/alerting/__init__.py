"""The decision to alert: incidents from alert scores, and silence from event times."""

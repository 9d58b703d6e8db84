"""`streamrcf backfill`: sends history from files or from Prometheus to a running app."""

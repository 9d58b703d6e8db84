"""Clients of Prometheus-compatible servers: history from the query API, and remote write."""

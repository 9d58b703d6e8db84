"""Readiness, metrics and their HTTP endpoints."""

"""Validation and aggregation of points, the scoring loop, and the memory of each series."""

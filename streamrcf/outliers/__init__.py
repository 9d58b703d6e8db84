"""Ranking of the rows of a table by anomaly score."""

"""The results of the detector: score columns, alert records and their JSON."""

"""`streamrcf export`: the expected value, normal range and severity of each series, by remote write."""

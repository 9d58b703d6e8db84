"""`streamrcf series` and `streamrcf explain`: read-only views of a running app, built from its topics."""

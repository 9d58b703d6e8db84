"""`streamrcf demo`: the real worker on simulated traffic."""

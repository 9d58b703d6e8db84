"""Derived series: rates, error ratios, quantiles and roll-ups of member series. It has no I/O and no clock."""

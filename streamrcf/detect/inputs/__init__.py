"""Conversion of lists, arrays, data frames and dicts to `Points`."""

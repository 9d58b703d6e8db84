"""The detector: points in, scores and alerts out, with no I/O and no clock.

`detector.Detector` is the entry point. A point passes through these packages in order:

    inputs       converts lists, arrays and data frames to `Points`
    engine       validates and aggregates points into samples, and owns the memory of each series
    model        computes the forecast, the forest's score and the alert score of a sample
    alerting     opens and resolves incidents from alert scores, and detects silent series
    output       builds the score and alert records

`persistence` converts a series to and from stored history and pickles. `structs` declares the memory that these
packages share.
"""

"""The model of a series. docs/detection.md gives its equations; the engine imports only `pipeline`.

    reference   seasons, schedule, cycle   what is normal at this time; it learns slowly, and not from an excursion
    forecast    tracker, noise             what the next value will be, and the scale of the error
    evidence    evidence, peaks, extrema   statistics of the errors, each relative to its own past peaks
    forest      shingles, fixed_shingle    the features that enter the forest
    decision    alert_score, excursion     how unusual a point is, and for how long the series stays abnormal

`column` applies the first three to one value. Snapshots store the bytes of all records here, so a change to a record
or to what it learns needs a new `pipeline.MODEL_VERSION`.
"""

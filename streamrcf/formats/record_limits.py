"""The limits on one input record. Together they bound the memory that decoding it takes."""

MAX_RECORD_BYTES = 16 * 2**20
# Skipped and rejected points count too.
MAX_POINTS_PER_RECORD = 100_000
# A parser allocates up to about 130 bytes for an element (a value, a field or a message) that is encoded in 2 bytes,
# so MAX_RECORD_BYTES alone would allow 1 GB. This allows 20 elements for each of MAX_POINTS_PER_RECORD points.
MAX_ELEMENTS_PER_RECORD = 2_000_000
# A record can repeat one long label set in the name of each of its points. This allows 2 KB for each new series.
MAX_CACHE_BYTES_PER_RECORD = 192 * 2**20

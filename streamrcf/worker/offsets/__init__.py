"""Read positions: their committed metadata, and the detection of records that Kafka lost."""

"""Processing of one partition of the repartition topic, without a broker or a clock. Start at processor.py."""

"""Changes and reads a running app through Kafka alone: mutes, resets, backfills, and a replica of its state."""

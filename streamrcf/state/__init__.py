"""Storage of a partition's state: the changelog's keys and values, checkpoints, and the local RocksDB copy."""

"""The stored forms of a series: history chunks, snapshots and pickles."""

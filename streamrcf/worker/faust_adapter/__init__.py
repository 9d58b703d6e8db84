"""Runs Faust on whole poll results. Every private name of Faust and aiokafka that streamrcf uses is in this package.

Faust provides group membership, the assignment of active and standby partitions, and the agents. Its fetching,
recovery and committing are replaced: they cost tens of microseconds for each record, acknowledge records whose output
failed, and drop a fetch that overlaps a rebalance.
"""

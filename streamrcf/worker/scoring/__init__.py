"""The second stage: restores the state of each repartition partition, scores it and publishes the output."""

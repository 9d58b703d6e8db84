"""The Faust app: routes input topics to the repartition topic, scores that topic, and checkpoints the state."""

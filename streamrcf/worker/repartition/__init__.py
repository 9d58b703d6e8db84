"""The first stage: decodes the input topics and writes their points to the repartition topic."""

"""Decoding of Kafka record values into points. `decoder.TopicDecoder` is the entry point."""

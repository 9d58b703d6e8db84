"""Describing, validating, creating and deleting topics."""

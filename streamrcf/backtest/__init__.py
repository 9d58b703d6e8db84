"""Runs the detector over files, and reports the result as a web page."""

"""The worker as an operating-system process: start, shutdown, memory limit and child processes."""

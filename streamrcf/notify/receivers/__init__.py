"""One module for each type of receiver: its message format and its delivery semantics."""

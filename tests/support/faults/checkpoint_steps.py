"""The steps of a checkpoint after which `interrupted_checkpoint` can send a signal, in the order of their execution."""

FAULT_VARIABLE = "CHECKPOINT_FAULT"
CHECKPOINT_STEPS = (
    "output_flush",
    "begin_marker",
    "first_commit",
    "half_of_entries",
    "entries",
    "commit_marker",
    "second_commit",
    "local_write",
    "tombstones",
)

"""The memory budget of a worker."""

from pathlib import Path

import psutil

from streamrcf.config.worker import WorkerSettings

# The limit of a container under cgroup versions 2 and 1.
_CGROUP_LIMIT_PATHS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
# A container is the worker's alone, and needs only a margin. A machine is shared with other programs.
_CONTAINER_MEMORY_FRACTION = 0.85
_MACHINE_MEMORY_FRACTION = 0.5


def get_memory_budget_bytes(settings: WorkerSettings) -> int:
    """Return the budget of all processes together: `settings.memory`, or a fraction of the available memory."""
    if settings.memory:
        return int(settings.memory)
    machine_bytes = psutil.virtual_memory().total
    limit_texts = [path.read_text().strip() for path in _CGROUP_LIMIT_PATHS if path.exists()]
    limits_bytes = [int(text) for text in limit_texts if text.isdigit() and int(text) < machine_bytes]
    if limits_bytes:
        return int(min(limits_bytes) * _CONTAINER_MEMORY_FRACTION)
    return int(machine_bytes * _MACHINE_MEMORY_FRACTION)

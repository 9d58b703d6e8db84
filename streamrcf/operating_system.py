"""The check for a supported operating system."""

import os
import platform

from streamrcf.errors import StreamrcfError


def check_operating_system(command_name: str) -> None:
    """Raise StreamrcfError unless this system has the POSIX signals and process groups that `command_name` uses."""
    if os.name != "posix":
        raise StreamrcfError(
            f"streamrcf {command_name} needs Linux or macOS, not {platform.system()}; run it in WSL or in a container"
        )
